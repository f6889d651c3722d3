-- Gives each GPU job its order of types, and makes its needs and the site's typed limits bind.
-- See job_submit.lua for its use. It runs under slurmctld's locks, and starts no process.

local folder = debug.getinfo(1, "S").source:match("^@(.*/)") or "./"
package.path = folder .. "?.lua;" .. package.path

local edit = require("fairpack.edit")
local published = require("fairpack.published")
local submission = require("fairpack.submission")

-- A site's script may ignore the result, so a refusal also makes the request one that Slurm refuses.
local BAD_SUBMISSION = "[fairpack"
local BAD_EDIT = ("["):rep(1025) -- Slurm checks lengths before it applies any part of an edit

local function guarded(job_desc, bad_features, action)
    local ok, problem = pcall(action)
    if not ok then
        slurm.log_error("fairpack left a job as it was: %s", tostring(problem))
    elseif problem then
        slurm.log_user("%s", "fairpack: " .. problem)
        job_desc.features = bad_features
        return slurm.ESLURM_INVALID_GRES
    end
    return slurm.SUCCESS
end

return {
    submit = function(job_desc, part_list, table_path)
        return guarded(job_desc, BAD_SUBMISSION, function()
            return submission.steer(job_desc, part_list, published.read(table_path))
        end)
    end,

    modify = function(job_desc, job_rec, part_list, table_path, modify_uid)
        return guarded(job_desc, BAD_EDIT, function()
            return edit.steer(job_desc, job_rec, part_list, published.read(table_path), modify_uid)
        end)
    end,
}
