-- Which type a job gets: the fastest that it certainly can use.

local fit = require("fairpack.fit")
local words = require("fairpack.words")

local choice = {}

local function listed_partitions(job, part_list)
    if job.partitions[1] then
        return job.partitions
    end
    for name, live in pairs(part_list) do
        if live.flag_default == 1 then
            return { name }
        end
    end
    return {}
end

-- Each partition as the table and slurmctld have it. Nothing if a type could shut out or refuse the job.
local function places_of(job, cluster, part_list)
    local places = {}
    for _, qos in ipairs(job.qos) do
        if cluster.denying_qos[qos:lower()] then
            return nil
        end
    end
    for index, name in ipairs(listed_partitions(job, part_list)) do
        local partition, live = cluster.partitions[name], part_list[name]
        if not partition or not live or partition.has_untyped_gpus or cluster.denying_qos[live.qos or ""] then
            return nil
        end
        places[index] = { partition = partition, live = live }
    end
    return places[1] and places
end

local function allows(list, name)
    return (list or "ALL") == "ALL" or words.set(words.list(list))[name or ""] == true
end

local function is_open(live, job)
    return allows(live.allow_accounts, job.account)
        and allows(live.allow_qos, job.qos[1])
        and (live.allow_alloc_nodes or "ALL") == "ALL"
        and not live.deny_accounts
        and not words.set(words.list(live.deny_qos))[job.qos[1] or ""]
        and (job.time_limit_min or 0) <= live.max_time
end

local function can_use(job, gpu_type, places, cluster, only)
    local fitting = 0
    for _, place in ipairs(places) do
        local may_enter = #places == 1 or is_open(place.live, job)
        if may_enter and fit.fits(job, gpu_type, place.partition, place.live, only) then
            fitting = fitting + 1
        end
    end
    return fitting >= (cluster.needs_every_partition and #places or 1)
end

local function types_in(places)
    local types, seen = {}, {}
    for _, place in ipairs(places) do
        for _, gpu_type in ipairs(place.partition.types) do
            types[#types + 1], seen[gpu_type] = not seen[gpu_type] and gpu_type or nil, true
        end
    end
    return types
end

local function speeds_of(wishes, cluster)
    return wishes.speeds or cluster.profiles[wishes.profile or ""]
end

local function is_wished(gpu_type, wishes, cluster)
    local speeds = speeds_of(wishes, cluster)
    return (not wishes.types or words.set(wishes.types)[gpu_type])
        and (not speeds or (speeds[gpu_type] or 0) > 0)
        and (cluster.types[gpu_type].memory_mib or 0) >= (wishes.gpu_mem_mib or 0)
end

-- Those that the owner's wishes leave, fastest first.
local function ranked(types, wishes, cluster)
    local speeds = speeds_of(wishes, cluster)
    local only_slices = true
    for _, gpu_type in ipairs(types) do
        only_slices = only_slices and cluster.types[gpu_type].is_slice
    end
    local wanted, speed_of = {}, {}
    for _, gpu_type in ipairs(types) do
        local facts = cluster.types[gpu_type]
        speed_of[gpu_type] = speeds and speeds[gpu_type] or not speeds and facts.speed or 0
        if is_wished(gpu_type, wishes, cluster) and (not facts.is_slice or wishes.types or speeds or only_slices) then
            wanted[#wanted + 1] = gpu_type
        end
    end
    table.sort(wanted, function(a, b)
        return speed_of[a] > speed_of[b] or speed_of[a] == speed_of[b] and a < b
    end)
    return wanted
end

-- What to look for, best first: free GPUs for someone who is waiting at a terminal, and nodes that they prefer.
local function passes(job)
    local list = {}
    for _, free in ipairs(job.is_interactive and { true, false } or { false }) do
        list[#list + 1] = job.preference and { free = free, constraint = job.preference }
        list[#list + 1] = { free = free }
    end
    return list
end

-- For a job that stays untyped: its owner should know if Slurm can then go against their words.
local function warning(wishes, cluster)
    for gpu_type in pairs(cluster.types) do
        if not is_wished(gpu_type, wishes, cluster) then
            return "this job could not be given a GPU type now, and may start on one that its #FAIRPACK lines "
                .. "leave out; name a type in the request to be sure"
        end
    end
end

-- Whether fairpack shares out all the GPUs that it could get, and none of its limits could get it refused.
function choice.is_managed(job, cluster, part_list)
    return places_of(job, cluster, part_list) ~= nil
end

-- A type or nothing, and perhaps something to tell the owner. `current` is kept if the job can still use it.
function choice.choose(job, wishes, cluster, part_list, current)
    local places = not job.is_exempt and places_of(job, cluster, part_list)
    if not places then
        return nil, warning(wishes, cluster)
    end
    local types = types_in(places)
    local wanted = ranked(types, wishes, cluster)
    if not wanted[1] then
        return nil, "the #FAIRPACK lines leave none of these GPU types: " .. table.concat(types, ", ")
    elseif #types == 1 then -- it could have had no other, so nothing else matters
        return wanted[1]
    elseif job.is_opaque then
        return nil, warning(wishes, cluster)
    end
    if words.set(wanted)[current or ""] then
        table.insert(wanted, 1, current)
    end

    for _, only in ipairs(passes(job)) do
        for _, gpu_type in ipairs(wanted) do
            if can_use(job, gpu_type, places, cluster, only) then
                return gpu_type
            end
        end
    end
    return nil, warning(wishes, cluster)
end

return choice
