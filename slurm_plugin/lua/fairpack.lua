-- Gives each GPU job a type, so that typed limits bind however it was submitted. See job_submit.lua for its use.
-- It runs under slurmctld's locks: it starts no process, never refuses a job, and does nothing when unsure.

local folder = debug.getinfo(1, "S").source:match("^@(.*/)") or "./"
package.path = folder .. "?.lua;" .. package.path

local choice = require("fairpack.choice")
local directives = require("fairpack.directives")
local gres = require("fairpack.gres")
local needs = require("fairpack.needs")
local published = require("fairpack.published")
local shards = require("fairpack.shards")
local tag = require("fairpack.tag")

local DEFERRAL_S = 300 -- two cycles and a little. If none comes, the job starts by itself
local WHOLE_GPU = "this cluster gives a whole GPU in place of shards; to share one, add #FAIRPACK share=yes"
local NO_SHARING = "this job will not share its GPU, since its script gives srun a GPU option or uses SLURM_GPUS*"

local function tell(message)
    slurm.log_user("%s", "fairpack: " .. message)
end

local function write_changed(job_desc, old_fields, new_fields)
    for field, text in pairs(new_fields) do
        if text ~= old_fields[field] then
            job_desc[field] = text
        end
    end
end

-- Not where the job's steps would still ask for shards: Slurm would refuse them.
local function replace_shards(job_desc, part_list, cluster)
    local fields = gres.fields_of(job_desc)
    local whole = shards.as_whole_gpu(fields)
    if not whole or shards.are_needed_by(job_desc.script) then
        return
    end
    local job = needs.of_submission(job_desc, gres.parse(whole))
    local was_per_task = whole.tres_per_task ~= fields.tres_per_task
    if choice.is_managed(job, cluster, part_list) and not (was_per_task and job.is_interactive) then
        if was_per_task then
            job_desc.environment.SLURM_TRES_PER_TASK = whole.tres_per_task
        end
        write_changed(job_desc, fields, whole)
        tell(WHOLE_GPU)
    end
end

-- A job that could start at once would do so before any cycle had seen it.
local function awaits_a_place(job_desc, job, wishes, cluster)
    local minds_spreading = job.may_span and (wishes.spread_cost or -1) >= (cluster.defers_spread_cost or math.huge)
    local is_placed = minds_spreading or (wishes.load and cluster.defers_loads)
    return is_placed and not job.is_exempt and needs.is_ready(job_desc)
end

local function submit(job_desc, part_list, cluster)
    if cluster.packs then
        replace_shards(job_desc, part_list, cluster)
    end
    local fields = gres.fields_of(job_desc)
    local request = gres.parse(fields)
    if not request and (not cluster.defers_loads or fields.tres_per_node or fields.tres_per_job) then
        return
    end
    local wishes, problems = directives.parse(job_desc.script)
    if not request and not wishes.load then
        return
    end
    local job = needs.of_submission(job_desc, request or {})
    job.may_span = request and job.may_span

    local may_share = job.is_one_gpu and (wishes.share or (wishes.share == nil and cluster.packs))
    if may_share and shards.needs_whole_gpu(job_desc.script) then
        problems[#problems + 1] = wishes.share and NO_SHARING or nil
        wishes.share = false
    elseif may_share and job.is_exempt then -- squeue does not show --ntasks-per-gpu=1
        wishes.share = false
    end

    local gpu_type
    if request and not request.is_typed then
        local problem
        gpu_type, problem = choice.choose(job, wishes, cluster, part_list)
        problems[#problems + 1] = problem
    end
    local note = {
        gave_type = gpu_type,
        directives = wishes,
        fits_shards = may_share and wishes.share == nil,
        spreads = request and job.spreads,
        asked_max_nodes = job.max_nodes ~= job.min_nodes and job.max_nodes,
        deferred_until_s = awaits_a_place(job_desc, job, wishes, cluster) and os.time() + DEFERRAL_S,
        appends = directives.appends_to_log(job_desc.script),
        partitions = #job.partitions > 1 and job.partitions or nil,
    }
    local comment = tag.written_into(job_desc.admin_comment, note)
    if not comment then
        return tell("the #FAIRPACK lines are too long, and are ignored")
    end
    local new_fields = fields
    if gpu_type or (request and request.is_marked) then
        new_fields = gres.retyped(fields, gpu_type or request.type)
    end

    if comment ~= (job_desc.admin_comment or "") then
        job_desc.admin_comment = comment
    end
    if note.deferred_until_s then
        job_desc.begin_time = note.deferred_until_s
    end
    write_changed(job_desc, fields, new_fields)
    for _, problem in ipairs(problems) do
        tell(problem)
    end
    -- Not to sbatch: the plugin cannot see --parsable, whose callers often read standard error with the job id.
    if gpu_type and job.is_interactive then
        tell("this job will run on " .. gpu_type .. " GPUs; name a type in the request to choose your own")
    end
end

-- The tag cannot be rewritten here, so a type that it would misattribute is marked (see slurm/tag.py).
local function modify(job_desc, job_rec, part_list, cluster)
    -- The controller's updates all carry the tag, which only an admin may send.
    if job_desc.admin_comment or not needs.is_pending(job_rec) then
        return
    end
    local note = tag.read(job_rec.admin_comment)
    local old_fields, edits = gres.fields_of(job_rec), gres.fields_of(job_desc)
    -- An edit can start a requeued job before the next cycle, which would have taken its old seat away.
    local unseated = shards.unseated(old_fields.tres_per_node, note, job_rec.restart_cnt)
    if unseated and needs.edits_start(job_desc) and not next(edits) then
        job_desc.tres_per_node, job_desc.max_nodes = unseated, 1
        return
    end
    local old = gres.parse(old_fields)
    local given = old and old.type and (old.type == note.gave_type) ~= old.is_marked and old.type or nil
    if not next(edits) and not (given and needs.edits_placement(job_desc)) then
        return
    end

    local current_fields = gres.fields_of(job_rec)
    local owners_fields = given and gres.retyped(old_fields, nil) or old_fields
    for field, text in pairs(edits) do
        owners_fields[field], current_fields[field] = text, text
    end
    local whole = cluster.packs and shards.as_whole_gpu(owners_fields)
    if whole and shards.as_whole_gpu(edits) then
        owners_fields = whole
        tell(WHOLE_GPU)
    end
    local request = gres.parse(owners_fields)
    if request and request.type then
        owners_fields = gres.retyped(owners_fields, request.type, request.type == note.gave_type)
    elseif request and not request.is_typed then
        local job = needs.of_edit(job_desc, job_rec, request)
        local gpu_type = choice.choose(job, note.directives, cluster, part_list, given)
        owners_fields = gres.retyped(owners_fields, gpu_type, gpu_type and gpu_type ~= note.gave_type)
    end
    write_changed(job_desc, current_fields, owners_fields)
end

local function guarded(action)
    local ok, problem = pcall(action)
    if not ok then
        slurm.log_error("fairpack left a job as it was: %s", tostring(problem))
    end
end

return {
    submit = function(job_desc, part_list, table_path)
        guarded(function()
            -- A site's script may have copied a user's text into AdminComment. No tag in it is ours.
            local comment = job_desc.admin_comment
            if comment and tag.removed_from(comment) ~= comment then
                job_desc.admin_comment = tag.removed_from(comment)
            end
            local cluster = published.read(table_path)
            if cluster then
                submit(job_desc, part_list, cluster)
            end
        end)
    end,

    modify = function(job_desc, job_rec, part_list, table_path)
        guarded(function()
            local cluster = published.read(table_path)
            if cluster then
                modify(job_desc, job_rec, part_list, cluster)
            end
        end)
    end,
}
