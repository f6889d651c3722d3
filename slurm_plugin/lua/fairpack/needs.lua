-- What a job needs of its nodes, from Slurm's fields. Whatever it leaves unsaid is nil.

local gres = require("fairpack.gres")
local words = require("fairpack.words")

local MAX_CHOICES_BYTES = 2048 -- of partitions and features, since each is tried on every shape of node
local BRACKETS = "%[([^][]*)%]" -- `.-` would take quadratic time on `[[[`, under slurmctld's locks

local needs = {}

local function count(value)
    local is_unset = value == slurm.NO_VAL or value == slurm.INFINITE or value == slurm.NO_VAL16 or value == 0xffff
    return not is_unset and value ~= 0 and value or nil
end

local function text(value)
    return value ~= "" and value or nil
end

-- How many names a list such as `n[1-3,7],m2` has. Too many, if it cannot be read.
local function count_nodes(hostlist)
    local total = 0
    local sized = hostlist:gsub(BRACKETS, function(ranges)
        local size = 0
        for range in ranges:gmatch("[^,]+") do
            local first, last = range:match("^(%d+)-(%d+)$")
            size = size + (first and math.abs(last - first) + 1 or tonumber(range) and 1 or slurm.INFINITE)
        end
        return "[" .. size .. "]"
    end)
    for name in sized:gmatch("[^,%s]+") do
        local names = 1
        for size in name:gmatch(BRACKETS) do
            names = names * size
        end
        total = total + names
    end
    return total
end

-- `get` gives a field of the job.
local function of(get, request)
    local job = {
        gpus = request.tres_per_job,
        gpus_per_node = request.tres_per_node or request.tres_per_socket,
        gpus_per_task = request.tres_per_task,
        is_on_one_socket = request.tres_per_socket ~= nil,
        min_nodes = count(get("min_nodes")) or 1,
        max_nodes = count(get("max_nodes")),
        tasks = count(get("num_tasks")),
        tasks_per_node = count(get("ntasks_per_node")),
        cpus = count(get("min_cpus")),
        cpus_per_node = count(get("pn_min_cpus")),
        cpus_per_task = count(get("cpus_per_task")),
        cpus_per_gpu = gres.per_gpu(get("cpus_per_tres")),
        mib_per_node = get("min_mem_per_node"),
        mib_per_cpu = get("min_mem_per_cpu"),
        mib_per_gpu = gres.per_gpu(get("mem_per_tres")),
        skips_threads = (count(get("threads_per_core")) or count(get("ntasks_per_core"))) ~= nil,
        is_exclusive = get("shared") == slurm.JOB_SHARED_NONE,
        excluded_nodes = count_nodes(get("exc_nodes") or ""),
        constraint = text(get("features")),
        preference = text(get("prefer")),
        partitions = words.list(get("partition")),
        account = get("account"),
        qos = words.list(get("qos")),
        time_limit_min = count(get("time_limit")),
    }
    -- The table cannot tell which types would satisfy any of these.
    job.is_opaque = request.has_other_gres
        or request.tres_per_socket and request.tres_per_node
        or text(get("req_nodes"))
        or text(get("batch_features"))
        or count(get("pn_min_tmp_disk"))
        or count(get("contiguous"))
        or count(get("cores_per_socket"))
        or count(get("ntasks_per_socket"))
        or (count(get("sockets_per_node")) or 1) > 1
    job.is_exempt = request.is_repeated
        or count(get("ntasks_per_tres"))
        or text(get("reservation"))
        or #(get("partition") or "") + #(job.constraint or "") + #(job.preference or "") > MAX_CHOICES_BYTES
    job.spreads = not job.gpus_per_node and not job.max_nodes and job.min_nodes == 1 and job.gpus ~= 1
    local gpus = job.gpus or (job.gpus_per_task or 0) * (job.tasks or job.min_nodes * (job.tasks_per_node or 1))
    job.is_one_gpu = math.max(gpus, (job.gpus_per_node or 0) * job.min_nodes) == 1
    job.may_span = job.min_nodes > 1 or (gpus > 1 and not job.gpus_per_node and job.max_nodes ~= 1)
    return job
end

function needs.of_submission(job_desc, request)
    local job = of(function(field)
        return job_desc[field]
    end, request)
    job.account = job.account or job_desc.default_account
    job.qos = job.qos[1] and job.qos or words.list(job_desc.default_qos)
    job.is_interactive = job_desc.script == nil
    job.is_exempt = job.is_exempt
        or job_desc.het_job_offset ~= slurm.NO_VAL
        or count(job_desc.immediate) -- a type that turned out to be busy would get it refused
        or job_desc.cron_job == true -- Slurm would not let the controller change the type later
    return job
end

-- A job's record shows fewer fields than its submission did. Slurm refuses no edit for being impossible, though,
-- and the controller mends a type that does not fit.
function needs.of_edit(job_desc, job_rec, request)
    local job = of(function(field)
        local edited = job_desc[field]
        return type(edited) == "number" and count(edited) or type(edited) == "string" and edited or job_rec[field]
    end, request)
    job.is_opaque = job.is_opaque or job.gpus_per_task and not job.tasks
    job.is_exempt = job.is_exempt or count(job_rec.het_job_id) or text(job_rec.resv_name)
    return job
end

-- Whether Slurm would start it at once, and its owner has not said when or how it should wait.
function needs.is_ready(job_desc)
    return job_desc.script ~= nil
        and job_desc.priority ~= 0
        and not (count(job_desc.begin_time) or text(job_desc.dependency) or count(job_desc.req_switch))
        and not job_desc.script:sub(1, 16384):find("--deadline", 1, true) -- which Lua is not shown
end

function needs.is_pending(job_rec)
    return job_rec.job_state % 256 == 0
end

-- A new start time, or a release.
function needs.edits_start(job_desc)
    return count(job_desc.begin_time) or job_desc.priority == slurm.INFINITE
end

function needs.edits_placement(job_desc)
    return job_desc.partition
        or job_desc.features
        or job_desc.req_nodes
        or job_desc.exc_nodes
        or job_desc.reservation
        or count(job_desc.min_nodes)
end

return needs
