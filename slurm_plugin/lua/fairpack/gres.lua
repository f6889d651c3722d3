-- The four fields in which a job can ask for GPUs.

local words = require("fairpack.words")

local FIELDS = { "tres_per_job", "tres_per_node", "tres_per_task", "tres_per_socket" }
local UNITS = { k = 2 ^ 10, m = 2 ^ 20, g = 2 ^ 30, t = 2 ^ 40, p = 2 ^ 50 }

local gres = {}

function gres.fields_of(job)
    local fields = {}
    for _, field in ipairs(FIELDS) do
        fields[field] = job[field]
    end
    return fields
end

-- The type and count of an entry such as gres/gpu:a100:2, gres/gpu=2 or gpu. Nothing for another resource.
function gres.entry(entry, name)
    local rest = entry:gsub("^gres[/:]", ""):match("^" .. name .. "(.*)$")
    if not rest or rest:find("^[^:=]") then
        return nil
    end
    local before, count = rest:match("^(.*)[:=](%d+)$")
    local gpu_type = (before or rest):sub(2)
    return { type = gpu_type ~= "" and gpu_type or nil, count = count or "1" }
end

local function gpu_entry(entry)
    return gres.entry(entry, "gpu")
end

-- The name, with its type if it has one, and the amount in an entry such as gres/gpumem:24g.
local function other_entry(entry)
    local rest = entry:match("^gres[/:](.*)$")
    local name, count, unit = (rest or ""):match("^(.*)[:=](%d+)([kKmMgGtTpP]?)$")
    local amount = count and tonumber(count) * (UNITS[unit:lower()] or 1)
    return rest and (name or rest):gsub(":no_consume", ""), amount or 1
end

-- Nothing for a job without GPUs. `types` lists those that it names, and `type` is set if all entries have one.
function gres.parse(fields)
    local request, seen, has_untyped = { types = {}, other_gres = {} }, {}, false
    for field, text in pairs(fields) do
        for _, entry in ipairs(words.list(text)) do
            local gpus = gpu_entry(entry)
            if not gpus then
                local name, amount = other_entry(entry)
                if name and amount > 0 and field == "tres_per_node" then
                    request.other_gres[name] = amount
                end
            elseif tonumber(gpus.count) > 0 then
                request.is_repeated = request.is_repeated or request[field] ~= nil
                request[field] = tonumber(gpus.count)
                request.is_marked = request.is_marked or gpus.type and gpus.count:find("^0") ~= nil
                has_untyped = has_untyped or not gpus.type
                if gpus.type and not seen[gpus.type] then
                    request.types[#request.types + 1], seen[gpus.type] = gpus.type, true
                end
            end
        end
    end
    request.type = #request.types == 1 and not has_untyped and request.types[1] or nil
    return (has_untyped or request.types[1]) and request or nil
end

-- The same fields, asking for this type or for none. Other resources stay as they are.
function gres.retyped(fields, gpu_type, is_marked)
    local function rewrite(entry)
        local gpus = gpu_entry(entry)
        if not gpus or tonumber(gpus.count) == 0 then
            return entry
        end
        local count = (is_marked and "0" or "") .. gpus.count:gsub("^0+", "")
        return "gres/gpu" .. (gpu_type and ":" .. gpu_type or "") .. (entry:find("=") and "=" or ":") .. count
    end
    local changed = {}
    for field, text in pairs(fields) do
        changed[field] = table.concat(words.list(text, rewrite), ",")
    end
    return changed
end

-- The count in --cpus-per-gpu or --mem-per-gpu.
function gres.per_gpu(text)
    local gpus = text and gpu_entry(text)
    return gpus and tonumber(gpus.count)
end

return gres
