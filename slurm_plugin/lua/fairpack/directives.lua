-- A script's #FAIRPACK lines. Like #SBATCH lines, they end at its first command.

local words = require("fairpack.words")

-- The plugin runs under slurmctld's locks, so it reads only so much of a script.
local MAX_HEADER_LINES, MAX_HEADER_BYTES, MAX_LINE_BYTES = 1000, 64 * 1024, 4096
local TOO_LONG = "a #FAIRPACK line is ignored if it is over 4 KiB, or is not within the first 1000 lines and 64 KiB"
local MAX_PROBLEMS, MAX_STRATEGIES = 5, 8
local MAX_GRACE_S = 3600 -- other jobs wait through it
local SLOW_TO_SAVE = "this job will not be moved, since its grace is over an hour"
local NO_BREAK_SPACE = "\194\160" -- as in a line that is copied from a web page
local MIB = { k = 1 / 1024, m = 1, g = 1024, t = 1024 * 1024 }
local SECONDS = { s = 1, m = 60, h = 3600, d = 86400 }
local ANSWERS = { yes = true, ["true"] = true, ["1"] = true, no = false, ["false"] = false, ["0"] = false }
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

-- Calls `visit` with what follows the prefix on each line of the header that has it. Says whether it saw them all.
local function each_line(script, prefix, visit)
    local first, saw_all = 1, true
    for _ = 1, MAX_HEADER_LINES do
        local last = script:find("\n", first, true) or #script + 1
        local line = script:sub(first, math.min(last - 1, first + MAX_LINE_BYTES)):gsub(NO_BREAK_SPACE, " ")
        if first > #script or line:match("^%s*(.?)"):find("[^#]") then
            return saw_all
        elseif last > MAX_HEADER_BYTES then
            break
        end
        local rest = line:match(prefix .. "(%s.*)")
        if rest and last - first > MAX_LINE_BYTES then
            saw_all = false
        elseif rest then
            visit(rest)
        end
        first = last + 1
    end
    return saw_all and not script:find("#FAIRPACK", first, true)
end

-- The value that follows a key, if any, and where it ends. submit/script.py reads the same forms.
local function value_at(line, at)
    local answer_word, past_answer = line:match("^([^%s,=][^%s,]*)()", at)
    if answer_word and answer(answer_word) ~= nil then -- or `movable no` would mean yes
        return answer_word, past_answer
    end
    local _, quoted, past_quote = line:match("^=%s*([\"'])(.-)%1()", at)
    if quoted then
        return quoted, past_quote
    end
    local first, past = line:match("^=%s*()%S*()", at)
    if not first then
        return nil, at
    end
    while line:sub(past - 1, past - 1) == "," do -- a list may have spaces after its commas
        local past_item, equals = line:match("^%s+[^%s=#]+()%s*(=?)", past)
        if equals ~= "" then
            break
        end
        past = past_item
    end
    return line:sub(first, past - 1):gsub(",$", ""), past
end

local function each_word(line, visit)
    local key, at = line:match("^[%s,=]*([^%s,=]+)%s*()")
    while key and key:sub(1, 1) ~= "#" do
        local text, past = value_at(line, at)
        visit(key:lower():gsub("_", "-"):gsub("^%-%-", ""):gsub("^fp%-", ""), text)
        key, at = line:match("^[%s,=]*([^%s,=]+)%s*()", past)
    end
end

local function shown(word)
    return (word:sub(1, 60):gsub("[^!-~]", "?"))
end

local directives = {}

-- The owner's wishes, and what to tell them about those that cannot be read. Unknown keys are the wrapper's.
function directives.parse(script)
    local wishes, problems = {}, {}
    local function take(key, text)
        local known = KEYS[key]
        if not known then
            return
        end
        local value = known.parse(text and text:gsub(",%s+", ",") or known.parse == answer and "yes" or "")
        if value ~= nil then
            wishes[known.field] = value
        elseif #problems < MAX_PROBLEMS then
            local word = shown(text and key .. "=" .. text or key)
            problems[#problems + 1] = ("#FAIRPACK %s is ignored; write it like %s=%s"):format(word, key, known.example)
        end
    end
    local saw_all = each_line(script or "", "^%s*#FAIRPACK", function(line)
        each_word(line, take)
    end)
    problems[#problems + 1] = not saw_all and TOO_LONG or nil
    if wishes.signal and (wishes.grace_s or 0) > MAX_GRACE_S and wishes.movable ~= false then
        wishes.movable, problems[#problems + 1] = false, SLOW_TO_SAVE
    end
    return wishes, problems
end

-- Slurm does not show the plugin a job's open mode, but its script may.
function directives.appends_to_log(script)
    local appends = false
    each_line(script or "", "^#SBATCH", function(line)
        local mode = line:gsub("%s#.*", ""):match("%-%-open%-mode[= ](%a+)")
        appends = mode == "append" or appends and not mode
    end)
    return appends
end

return directives
