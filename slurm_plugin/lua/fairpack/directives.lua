-- A script's #FAIRPACK lines. Like #SBATCH lines, they end at its first command.

local words = require("fairpack.words")

local MAX_HEADER_LINES, MAX_LINE_BYTES, MAX_PROBLEMS, MAX_STRATEGIES = 1000, 4096, 5, 8
local MIB = { k = 1 / 1024, m = 1, g = 1024, t = 1024 * 1024 }
local SECONDS = { s = 1, m = 60, h = 3600, d = 86400 }
local ANSWERS = { [""] = true, yes = true, ["true"] = true, no = false, ["false"] = false }
local SIGNALS = words.set({ "HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "URG", "XCPU" })
local LOADS = words.set({ "cpu", "disk", "network" })

local function name(text)
    return #text <= 64 and text:match("^[%w_.+-]+$") or nil
end

local function amount(text, most)
    local number = text:find("^[%d.][%d.eE+-]*$") and tonumber(text)
    return number and number <= most and number or nil
end

local function types(text)
    local items = words.list(text)
    for _, item in ipairs(items) do
        if not name(item) then
            return nil
        end
    end
    return items[1] and items
end

local function speeds(text)
    local found = {}
    for _, item in ipairs(words.list(text)) do
        local gpu_type, speed = item:match("^([^:]*):(.*)$")
        speed = speed and amount(speed, 1e6)
        if not (speed and name(gpu_type)) then
            return nil
        end
        found[gpu_type] = speed
    end
    return next(found) and found
end

-- A bare number is refused: sbatch would take it as MiB, and people often mean GiB.
local function memory_mib(text)
    local size, unit = text:lower():match("^([%d.]+)([kmgt])i?b?$")
    local mib = size and tonumber(size) and math.ceil(tonumber(size) * MIB[unit])
    return mib and mib > 0 and mib < 2 ^ 31 and mib or nil
end

local function strategies(text)
    local found, seen = {}, {}
    for index, item in ipairs(words.list(text)) do
        local label, memory, speed = item:match("^([^:]*):([^:]*):(.*)$")
        local strategy = label and { name = name(label), mib = memory_mib(memory), speed = amount(speed, 1e6) }
        if not (strategy and strategy.name and strategy.mib and (strategy.speed or 0) > 0) or seen[label] then
            return nil
        end
        found[index], seen[label] = strategy, true
    end
    return found[1] and #found <= MAX_STRATEGIES and found or nil
end

local function spread_cost(text)
    return amount(text, 100)
end

local function load(text)
    return LOADS[text:lower()] and text:lower() or nil
end

local function duration_s(text)
    local total_s = 0
    local rest = #text <= 16 and text:lower():gsub("^%d+$", "%0s"):gsub("(%d+)([smhd])", function(count, unit)
        total_s = total_s + count * SECONDS[unit]
        return ""
    end)
    return text ~= "" and rest == "" and total_s < 2 ^ 31 and total_s or nil
end

local function signal(text)
    local short = text:upper():gsub("^SIG", "")
    return SIGNALS[short] and short or nil
end

local function answer(text)
    return ANSWERS[text:lower()]
end

local KEYS = {
    profile = { field = "profile", parse = name, example = "resnet" },
    types = { field = "types", parse = types, example = "a100,v100" },
    speeds = { field = "speeds", parse = speeds, example = "a100:2.5,v100:1" },
    ["gpu-mem"] = { field = "gpu_mem_mib", parse = memory_mib, example = "24G" },
    movable = { field = "movable", parse = answer, example = "yes" },
    signal = { field = "signal", parse = signal, example = "USR1" },
    grace = { field = "grace_s", parse = duration_s, example = "2m" },
    planned = { field = "planned", parse = answer, example = "yes" },
    share = { field = "share", parse = answer, example = "yes" },
    strategy = { field = "strategies", parse = strategies, example = "plain:30G:1,recompute:12G:0.8" },
    ["spread-cost"] = { field = "spread_cost", parse = spread_cost, example = "0.3" },
    load = { field = "load", parse = load, example = "disk" },
}

-- Calls `visit` with what follows the prefix on each line of the header that has it.
local function each_line(script, prefix, visit)
    local first = 1
    for _ = 1, MAX_HEADER_LINES do
        local last = script:find("\n", first, true) or #script + 1
        local line = script:sub(first, math.min(last - 1, first + MAX_LINE_BYTES))
        if first > #script or line:find("^%s*[^#%s]") then
            return
        end
        local rest = line:match(prefix .. "(%s.*)")
        if rest then
            visit((rest:gsub("%s#.*", "")))
        end
        first = last + 1
    end
end

local function shown(word)
    return (word:sub(1, 60):gsub("[^!-~]", "?"))
end

local directives = {}

-- The owner's wishes, and what to tell them about those that cannot be read. Unknown keys are the wrapper's.
function directives.parse(script)
    local wishes, problems = {}, {}
    each_line(script or "", "^%s*#FAIRPACK", function(line)
        for word in line:gmatch("%S+") do
            local key, text = word:match("^([^=]*)=?(.*)$")
            local known = KEYS[key:lower():gsub("_", "-")]
            local value = known and known.parse(text:match("^[\"'](.*)[\"']$") or text)
            if value ~= nil then
                wishes[known.field] = value
            elseif known and #problems < MAX_PROBLEMS then
                local advice = "#FAIRPACK %s is ignored; write it like %s=%s"
                problems[#problems + 1] = advice:format(shown(word), key, known.example)
            end
        end
    end)
    return wishes, problems
end

-- Slurm does not show the plugin a job's open mode, but its script may.
function directives.appends_to_log(script)
    local appends = false
    each_line(script or "", "^#SBATCH", function(line)
        local mode = line:match("%-%-open%-mode[= ](%a+)")
        appends = mode == "append" or appends and not mode
    end)
    return appends
end

return directives
