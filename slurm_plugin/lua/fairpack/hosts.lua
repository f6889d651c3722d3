-- Slurm's lists of nodes, such as `n[01-03,7],m2`.

local MAX_HOSTS, MAX_BYTES = 20000, 64 * 1024 -- since it runs under slurmctld's locks

local hosts = {}

local function numbers_in(ranges)
    local numbers = {}
    for range in ranges:gmatch("[^,]+") do
        local first, last = range:match("^(%d+)%-?(%d*)$")
        last = last ~= "" and last or first
        if not first or #last > 9 or #first > 9 or #numbers + tonumber(last) - tonumber(first) > MAX_HOSTS then
            return nil
        end
        for number = tonumber(first), tonumber(last) do
            numbers[#numbers + 1] = ("%0" .. #first .. "d"):format(number)
        end
    end
    return numbers
end

local function add_names(names, before, pattern)
    local prefix, ranges, rest = pattern:match("^([^][]*)%[([^][]*)%](.*)$")
    if not prefix then
        names[#names + 1] = before .. pattern
        return #names <= MAX_HOSTS
    end
    local numbers = numbers_in((ranges:gsub(";", ",")))
    for _, number in ipairs(numbers or {}) do
        if not add_names(names, before .. prefix .. number, rest) then
            return false
        end
    end
    return numbers and numbers[1] ~= nil
end

-- The names. Nothing for a list that is empty, cannot be read, or is too long.
function hosts.expanded(hostlist)
    if not hostlist or #hostlist > MAX_BYTES then
        return nil
    end
    local names = {}
    local separated = hostlist:gsub("%[[^][]*%]", function(ranges)
        return (ranges:gsub(",", ";"))
    end)
    for pattern in separated:gmatch("[^,%s]+") do
        if select(2, pattern:gsub("%[", "")) > 5 or not add_names(names, "", pattern) then
            return nil
        end
    end
    return names[1] and names
end

return hosts
