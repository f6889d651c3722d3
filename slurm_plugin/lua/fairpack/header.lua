-- Finds a script's #FAIRPACK lines. Like #SBATCH lines, they end at its first command.
-- submit/script.py has the same rules.

-- The plugin runs under slurmctld's locks, so it reads only so much of a script.
local MAX_LINES, MAX_BYTES, MAX_LINE_BYTES, MAX_LOOKS = 1000, 64 * 1024, 4096, 1000
local NO_BREAK_SPACE = "\194\160" -- as in a line that is copied from a web page

local header = {}

local function line_at(script, first)
    local last = script:find("\n", first, true) or #script + 1
    local line = script:sub(first, math.min(last - 1, first + MAX_LINE_BYTES))
    return line:find(NO_BREAK_SPACE, 1, true) and line:gsub(NO_BREAK_SPACE, " ") or line, last
end

-- Passes each line of the header, and its length, to `visit`. Gives where it stopped, and whether at a command.
local function each_line(script, visit)
    local first = 1
    for _ = 1, MAX_LINES do
        local line, last = line_at(script, first)
        if first > #script or line:match("^%s*(.?)"):find("[^#]") then
            return first, true
        elseif last > MAX_BYTES then
            break
        end
        visit(line, last - first)
        first = last + 1
    end
    return first, false
end

-- What follows the marker, and whether the marker is in capitals.
local function after_marker(line)
    local marker, rest = line:match("^%s*#(%a+)(.*)$")
    if marker and marker:upper() == "FAIRPACK" and (rest == "" or rest:find("^[%s:]")) then
        return rest:gsub("^:", ""), marker == "FAIRPACK"
    end
end

local function starts_a_line(script, at)
    local before = script:sub(math.max(1, at - 80), at - 1)
    return before:find("\n[ \t]*$") ~= nil
end

-- Where the first marked line from `first` on stands, of those that pass `test`.
local function find_marked(script, first, test)
    local earliest
    for _, start in ipairs({ "#F", "#f" }) do
        local at = first - 1
        for _ = 1, MAX_LOOKS do
            at = script:find(start, at + 1, true)
            if not at then
                break
            end
            local rest = script:sub(at, at + 8):upper() == "#FAIRPACK" and starts_a_line(script, at)
            rest = rest and after_marker((line_at(script, at)))
            if rest and test(rest) then
                earliest = math.min(at, earliest or at)
                break
            end
        end
    end
    return earliest
end

-- Passes what follows each marker to `visit`, with whether the marker is in capitals.
-- Gives the reason if a line that `is_directive` stands where it would be lost.
function header.read(script, visit, is_directive)
    local problem
    local past, is_at_command = each_line(script, function(line, bytes)
        local rest, is_capitals = after_marker(line)
        if rest and bytes > MAX_LINE_BYTES then
            problem = "a #FAIRPACK line is over 4 KiB long."
        elseif rest then
            visit(rest, is_capitals)
        end
    end)
    local late = not problem and find_marked(script, past, is_directive)
    -- After a second #!, it belongs to a script that this one writes.
    if not late or (script:find("#!/", past, true) or late) < late then
        return problem
    elseif is_at_command then
        return "a #FAIRPACK line stands after the script's first command. Move it up, beside the #SBATCH lines."
    end
    return "a #FAIRPACK line is not within the script's first 1000 lines and 64 KiB. Move it up."
end

-- Slurm does not show the plugin a job's open mode, but its script may.
function header.appends_to_log(script)
    local appends = false
    each_line(script or "", function(line)
        if line:find("^#SBATCH%s") and line:find("open-mode", 1, true) then
            local mode = line:gsub("%s#.*", ""):match("%-%-open%-mode[= ](%a+)")
            appends = mode == "append" or appends and not mode
        end
    end)
    return appends
end

return header
