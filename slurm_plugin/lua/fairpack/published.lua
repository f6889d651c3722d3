-- Reads the table that the controller publishes. model/table.py describes its form.

local words = require("fairpack.words")

local MAX_BYTES = 4 * 1024 * 1024

local function names(text)
    return words.list(text, words.unquote)
end

local function number(text)
    return assert(tonumber(text), "the table lacks a number")
end

local readers = {}

function readers.cluster(cluster, _, values)
    cluster.expires_s = number(values.expires_s)
    cluster.denying_qos = words.set(names(values.denying_qos))
    cluster.needs_every_partition = values.needs_every_partition == "1"
    cluster.packs = values.packs == "1"
    cluster.defers_loads = values.defers_loads == "1"
    cluster.defers_spread_cost = values.defers_spread_cost and number(values.defers_spread_cost)
end

function readers.type(cluster, name, values)
    cluster.types[name] = {
        speed = values.speed and number(values.speed),
        memory_mib = values.memory_mib and number(values.memory_mib),
        is_slice = values.is_slice == "1",
    }
end

function readers.profile(cluster, name, values)
    local speeds, numbers = {}, words.list(values.speeds, number)
    for index, gpu_type in ipairs(names(values.types)) do
        speeds[gpu_type] = numbers[index]
    end
    cluster.profiles[name] = speeds
end

function readers.partition(cluster, name, values)
    local partition = { types = names(values.types), has_untyped_gpus = values.has_untyped_gpus == "1", shapes = {} }
    for _, key in ipairs({ "cpus_per_gpu", "mib_per_gpu", "mib_per_cpu", "mib_per_node" }) do
        partition[key] = number(values[key])
    end
    cluster.partitions[name] = partition
end

function readers.shape(cluster, name, values)
    local shape = { features = words.set(names(values.features)), free_gpus = words.list(values.free_gpus, number) }
    for _, key in ipairs({ "gpus", "nodes", "cpus", "memory_mib", "sockets" }) do
        shape[key] = number(values[key])
    end
    local shapes, gpu_type = cluster.partitions[name].shapes, words.unquote(values.gpu_type)
    shapes[gpu_type] = shapes[gpu_type] or {}
    table.insert(shapes[gpu_type], shape)
end

-- Reads the records from `first` up to the next partition's.
local function read_section(cluster, text, first)
    local section = text:sub(first, text:find("\npartition ", first + 1, true))
    for kind, name, rest in section:gmatch("\n(%l+) (%S+)([^\n]*)") do
        if readers[kind] then
            readers[kind](cluster, words.unquote(name), words.pairs(rest))
        end
    end
end

local function parse(text)
    local is_whole = text:find("^fairpack%-table 1\n") and text:sub(-5) == "\nend\n"
    assert(is_whole, "the table is cut short, or is not of version 1")
    local cluster = { types = {}, profiles = {} }
    -- Partitions are most of a large table, so each is read when a job first names it.
    cluster.partitions = setmetatable({}, {
        __index = function(partitions, name)
            local first = text:find("\npartition " .. words.quote(name) .. " ", 1, true)
            if first then
                read_section(cluster, text, first)
            end
            return rawget(partitions, name)
        end,
    })
    read_section(cluster, text, 1)
    assert(cluster.expires_s, "the table has no expiry time")
    return cluster
end

local function contents(path)
    local file = io.open(path, "rb")
    if not file then
        return nil
    end
    local size = file:seek("end")
    local text = size and size <= MAX_BYTES and file:seek("set") and file:read(size) or nil
    file:close()
    return text
end

local published, last_text, last_cluster = {}, nil, nil

-- Nothing if the table is missing or stale. A damaged one raises an error, once.
function published.read(path)
    local text = contents(path)
    if text ~= last_text then
        last_text, last_cluster = text, nil
        last_cluster = text and parse(text)
    end
    return last_cluster and os.time() < last_cluster.expires_s and last_cluster or nil
end

return published
