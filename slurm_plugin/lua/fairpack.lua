-- Gives each GPU job a type, so that typed limits bind however it was submitted. See job_submit.lua for its use.
-- It runs under slurmctld's locks: it starts no process, never refuses a job, and does nothing when unsure.

local folder = debug.getinfo(1, "S").source:match("^@(.*/)") or "./"
package.path = folder .. "?.lua;" .. package.path

local choice = require("fairpack.choice")
local directives = require("fairpack.directives")
local gres = require("fairpack.gres")
local needs = require("fairpack.needs")
local published = require("fairpack.published")
local tag = require("fairpack.tag")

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

local function submit(job_desc, part_list, cluster)
    local fields = gres.fields_of(job_desc)
    local request = gres.parse(fields)
    if not request then
        return
    end
    local wishes, problems = directives.parse(job_desc.script, cluster)
    local job = needs.of_submission(job_desc, request)

    local gpu_type
    if cluster.gives_types and not request.is_typed then
        local problem
        gpu_type, problem = choice.choose(job, wishes, cluster, part_list)
        problems[#problems + 1] = problem
    end
    local note = { gave_type = gpu_type, directives = wishes }
    if cluster.gives_types then
        note.spreads = job.spreads
        note.appends = directives.appends_to_log(job_desc.script)
        note.partitions = #job.partitions > 1 and job.partitions or nil
    end
    local comment = tag.written_into(job_desc.admin_comment, note)
    if not comment then
        return tell("the #FAIRPACK lines are too long, and are ignored")
    end
    local new_fields = (gpu_type or request.is_marked) and gres.retyped(fields, gpu_type or request.type) or fields

    if comment ~= (job_desc.admin_comment or "") then
        job_desc.admin_comment = comment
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
    if job_desc.admin_comment or not cluster.gives_types or not needs.is_pending(job_rec) then
        return
    end
    local note = tag.read(job_rec.admin_comment)
    local old_fields, edits = gres.fields_of(job_rec), gres.fields_of(job_desc)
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
