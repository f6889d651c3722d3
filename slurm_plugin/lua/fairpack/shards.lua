-- While fairpack packs, shards are its to ask for. They escape typed limits, and land on other people's GPUs.

local gres = require("fairpack.gres")
local words = require("fairpack.words")

local MAX_SCRIPT_BYTES = 64 * 1024

local shards = {}

local function without_shards(text)
    local kept, found, gpu_type = {}, false, nil
    for _, entry in ipairs(words.list(text)) do
        local part = gres.entry(entry, "shard")
        if part and tonumber(part.count) > 0 then
            found, gpu_type = true, part.type
        else
            kept[#kept + 1] = entry
        end
    end
    return found and table.concat(kept, ",") or text, found, gpu_type
end

local function with(text, entry)
    return (text or "") ~= "" and text .. "," .. entry or entry
end

-- The same fields with a GPU on each node in place of shards. Nothing if they ask for none.
function shards.as_whole_gpu(fields)
    local changed, has_shards, gpu_type = {}, false, nil
    for field, text in pairs(fields) do
        local rest, found, named = without_shards(text)
        changed[field], has_shards, gpu_type = rest, has_shards or found, gpu_type or named
    end
    if has_shards and not gres.parse(fields) then
        changed.tres_per_node = with(changed.tres_per_node, "gres/gpu" .. (gpu_type and ":" .. gpu_type or "") .. ":1")
        return changed
    end
end

-- The fields that ask for its GPU again, for a job that has a seat from an earlier run. Else nothing.
function shards.unseated(fields, note, restarts)
    local per_node, has_shards = without_shards(fields.tres_per_node)
    if not has_shards or not next(note.asked_gpu) or note.seat_restarts == restarts then
        return nil
    end
    local changed = {}
    for field, gpu in pairs(note.asked_gpu) do
        changed[field] = with(fields[field], gpu)
    end
    -- Lua cannot empty a field in an edit, so the GPU takes the shards' place too.
    changed.tres_per_node = with(per_node, (select(2, next(note.asked_gpu)):gsub("=", ":")))
    return changed
end

local function beginning(script)
    return (script or ""):sub(1, MAX_SCRIPT_BYTES)
end

-- Whether an srun line of the script has this text among its own options, as against its program's.
local function steps_name(script, text)
    if not script:find("srun", 1, true) then
        return false
    end
    for line in script:gsub("\\\r?\n", " "):gmatch("[^\n]+") do
        local may_be_value = false
        for word in (not line:find("^%s*#") and line:match("srun(%s.*)") or ""):gmatch("%S+") do
            local is_option = word:find("^%-") ~= nil
            if not is_option and not may_be_value and not word:find("^\"?%$") then
                break
            elseif (is_option and word:find(text, 1, true)) or word:find("^[\"']?[gres/]*" .. text .. "[:=]") then
                return true
            elseif text == "gpu" and word:find("^%-G") then
                return true
            end
            may_be_value = is_option and not word:find("=", 1, true)
        end
    end
    return false
end

-- Slurm refuses a step that asks for what its job lacks, and the TaskProlog unsets these variables.
function shards.needs_whole_gpu(script)
    local text = beginning(script)
    return steps_name(text, "gpu") or (text:find("SLURM_GPUS%f[^%w_]") or text:find("SLURM_GPUS_PER_", 1, true)) ~= nil
end

function shards.are_needed_by(script)
    return steps_name(beginning(script), "shard")
end

return shards
