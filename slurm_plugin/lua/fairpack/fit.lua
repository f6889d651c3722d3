-- Whether a job certainly fits on some nodes. Every doubt counts against it.

local ceil, max, min = math.ceil, math.max, math.min

local MOST_THREADS_PER_CORE = 4
local MOST_SPREADS_TRIED = 64

local fit = {}

-- `a&b|c`, read from left to right as Slurm does. Brackets and counts are never satisfied.
local function has_features(shape, expression)
    local satisfied = true
    for operator, feature in ("&" .. expression):gmatch("([&,|])([^&,|]*)") do
        if not feature:find("^[%w_.:=+-]+$") then
            return false
        elseif operator == "|" then
            satisfied = satisfied or shape.features[feature] == true
        else
            satisfied = satisfied and shape.features[feature] == true
        end
    end
    return satisfied
end

local function total_tasks(job)
    return job.tasks or job.gpus and job.gpus_per_task and job.gpus / job.gpus_per_task
end

-- The GPUs and CPUs on the fullest node, when the job is spread over this many.
local function load_per_node(job, nodes, partition)
    local tasks = job.tasks_per_node or ceil((total_tasks(job) or nodes) / nodes)
    local gpus = max(job.gpus_per_node or 0, ceil((job.gpus or 0) / nodes), tasks * (job.gpus_per_task or 0))
    local cpus_per_gpu = job.cpus_per_gpu or not job.cpus_per_task and partition.cpus_per_gpu or 0
    local cpus = max(tasks * (job.cpus_per_task or 1), gpus * cpus_per_gpu, job.cpus_per_node or 1)
    cpus = max(cpus, ceil((job.cpus or 1) / nodes))
    return gpus, job.skips_threads and cpus * MOST_THREADS_PER_CORE or cpus
end

local function memory_mib(job, partition, gpus, cpus)
    local asks = (job.mib_per_node or job.mib_per_cpu or job.mib_per_gpu) and job or partition
    local whole_cores = cpus + cpus % 2
    return max(asks.mib_per_node or 0, whole_cores * (asks.mib_per_cpu or 0), gpus * (asks.mib_per_gpu or 0))
end

local function holds(shape, job, partition, live, gpus, cpus)
    local mib = memory_mib(job, partition, gpus, job.is_exclusive and shape.cpus or cpus)
    if (live.max_mem_per_cpu or 0) > 0 then -- Slurm adds CPUs until they cover the memory
        cpus = max(cpus, ceil(mib / live.max_mem_per_cpu))
    end
    return gpus <= (job.is_on_one_socket and ceil(shape.gpus / shape.sockets) or shape.gpus)
        and cpus <= min(shape.cpus, live.max_cpus_per_node or cpus)
        and mib <= shape.memory_mib
end

local function node_range(job, live)
    local fewest, most = max(job.min_nodes, live.min_nodes or 1), job.max_nodes or math.huge
    local tasks = total_tasks(job)
    if job.gpus and job.gpus_per_node then
        fewest = max(fewest, ceil(job.gpus / job.gpus_per_node))
        most = min(most, job.gpus / job.gpus_per_node)
    end
    if tasks and job.tasks_per_node then
        fewest = max(fewest, ceil(tasks / job.tasks_per_node))
    end
    local most_useful = job.tasks_per_node and fewest or tasks or job.gpus or fewest
    most = min(most, most_useful, job.gpus or most, live.max_nodes or most)
    return fewest, min(most, fewest + MOST_SPREADS_TRIED)
end

local function count_free(shape, gpus)
    local nodes = 0
    for _, free in ipairs(shape.free_gpus) do
        nodes = nodes + (free >= gpus and 1 or 0)
    end
    return nodes
end

-- `live` is slurmctld's record of the partition. `only` may hold a further `constraint`, and `free`.
function fit.fits(job, gpu_type, partition, live, only)
    local fewest, most = node_range(job, live)
    local least_gpus, least_cpus = load_per_node(job, max(1, most), partition)
    local shapes, all_nodes = {}, 0
    for _, shape in ipairs(partition.shapes[gpu_type] or {}) do
        if
            holds(shape, job, partition, live, least_gpus, least_cpus)
            and (not job.constraint or has_features(shape, job.constraint))
            and (not only.constraint or has_features(shape, only.constraint))
        then
            shapes[#shapes + 1], all_nodes = shape, all_nodes + shape.nodes
        end
    end
    for nodes = fewest, min(most, all_nodes) do
        local gpus, cpus = load_per_node(job, nodes, partition)
        local found = 0
        for _, shape in ipairs(shapes) do
            if holds(shape, job, partition, live, gpus, cpus) then
                found = found + (only.free and count_free(shape, gpus) or shape.nodes)
            end
        end
        if found - job.excluded_nodes >= nodes then -- the table has no names, so any of them may be excluded
            return true
        end
    end
    return false
end

return fit
