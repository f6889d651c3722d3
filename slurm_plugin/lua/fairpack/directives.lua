-- A script's #FAIRPACK lines. Like #SBATCH lines, they end at its first command.

local words = require("fairpack.words")

local MAX_HEADER_LINES, MAX_LINE_BYTES, MAX_PROBLEMS = 1000, 4096, 5
local MIB = { k = 1 / 1024, m = 1, g = 1024, t = 1024 * 1024 }
local SECONDS = { s = 1, m = 60, h = 3600, d = 86400 }
local ANSWERS = { [""] = true, yes = true, ["true"] = true, no = false, ["false"] = false }
local SIGNALS = words.set({ "HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "URG", "XCPU" })

local function name(text)
    return #text <= 64 and text:match("^[%w_.+-]+$") or nil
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
        local gpu_type, speed = item:match("^([^:]*):([%d.][%d.eE+-]*)$")
        speed = speed and tonumber(speed)
        if not (speed and speed <= 1e6 and name(gpu_type)) then
            return nil
        end
        found[gpu_type] = speed
    end
    return next(found) and found
end

-- A bare number is refused: sbatch would take it as MiB, and people often mean GiB.
local function memory_mib(text)
    local amount, unit = text:lower():match("^([%d.]+)([kmgt])i?b?$")
    local mib = amount and tonumber(amount) and math.ceil(tonumber(amount) * MIB[unit])
    return mib and mib > 0 and mib < 2 ^ 31 and mib or nil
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
function directives.parse(script, cluster)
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
    if wishes.profile and not cluster.profiles[wishes.profile] then
        problems[#problems + 1] = "this cluster has no profile named " .. wishes.profile
    end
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
