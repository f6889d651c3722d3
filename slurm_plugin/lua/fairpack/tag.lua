-- fairpack's note in a job's AdminComment. slurm/tag.py describes it.

local words = require("fairpack.words")

local PATTERN = " ?%[fairpack/1([%w_.+%%,:= -]*)%]"
local MAX_BYTES = 4096

local tag = {}

function tag.removed_from(comment)
    local count
    repeat -- taking one out could join the halves of another
        comment, count = comment:gsub(PATTERN, "")
    until count == 0
    return comment
end

local function names(items)
    local quoted = {}
    for index, item in ipairs(items or {}) do
        quoted[index] = words.quote(item)
    end
    return items and table.concat(quoted, ",")
end

local function speeds_text(speeds)
    local items = {}
    for gpu_type, speed in pairs(speeds or {}) do
        items[#items + 1] = words.quote(gpu_type) .. ":" .. speed
    end
    table.sort(items)
    return speeds and table.concat(items, ",")
end

local function strategies_text(strategies)
    local items = {}
    for index, strategy in ipairs(strategies or {}) do
        items[index] = table.concat({ words.quote(strategy.name), strategy.mib, strategy.speed }, ":")
    end
    return strategies and table.concat(items, ",")
end

local function flag(answer)
    return answer ~= nil and (answer and 1 or 0)
end

-- The comment with this note after it, or nothing if the note is too long.
function tag.written_into(comment, note)
    local parts, wishes = {}, note.directives
    local function add(key, value)
        parts[#parts + 1] = value and " " .. key .. "=" .. value or nil
    end
    add("gave_type", note.gave_type and words.quote(note.gave_type))
    add("partitions", names(note.partitions))
    add("spreads", note.spreads and 1)
    add("appends", note.appends and 1)
    add("fits_shards", note.fits_shards and 1)
    add("asked_max_nodes", note.asked_max_nodes)
    add("deferred_until_s", note.deferred_until_s)
    add("profile", wishes.profile and words.quote(wishes.profile))
    add("types", names(wishes.types))
    add("speeds", speeds_text(wishes.speeds))
    add("gpu_mem_mib", wishes.gpu_mem_mib)
    add("movable", flag(wishes.movable))
    add("signal", wishes.signal)
    add("grace_s", wishes.grace_s)
    add("share", flag(wishes.share))
    add("strategies", strategies_text(wishes.strategies))
    add("spread_cost", wishes.spread_cost)
    add("load", wishes.load)
    add("planned", wishes.planned and 1)

    local text = table.concat(parts)
    if text == "" then
        return comment or ""
    elseif #text > MAX_BYTES then
        return nil
    end
    return ((comment or "") ~= "" and comment .. " " or "") .. "[fairpack/1" .. text .. "]"
end

-- As much of the note as a later edit needs.
function tag.read(comment)
    local values = {}
    for text in (comment or ""):gmatch(PATTERN) do
        values = words.pairs(text)
    end
    local speeds = values.speeds and {}
    for gpu_type, speed in (values.speeds or ""):gmatch("([^,:]+):([^,]+)") do
        speeds[words.unquote(gpu_type)] = tonumber(speed)
    end
    local asked_gpu = (values.asked_gpu or ""):match(":([^,]+)")
    return {
        asked_gpu = asked_gpu and words.unquote(asked_gpu),
        seat_restarts = tonumber(values.seat_restarts or 0),
        gave_type = values.gave_type and words.unquote(values.gave_type),
        directives = {
            profile = values.profile and words.unquote(values.profile),
            types = values.types and words.list(values.types, words.unquote),
            speeds = speeds,
            gpu_mem_mib = values.gpu_mem_mib and tonumber(values.gpu_mem_mib),
        },
    }
end

return tag
