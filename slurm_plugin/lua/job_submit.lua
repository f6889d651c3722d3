-- For a site with no job_submit.lua: put this file, fairpack.lua and fairpack/ beside slurm.conf.
-- A site with a script of its own adds these lines to it, and calls fairpack after its own changes to the job.

local TABLE = "/var/lib/fairpack/public/table.txt" -- in the folder paths.publish of fairpack.toml

local folder = debug.getinfo(1, "S").source:match("^@(.*/)") or "./"
local loaded, fairpack = pcall(dofile, folder .. "fairpack.lua")
if not loaded then
    slurm.log_error("fairpack is off: %s", tostring(fairpack))
end

function slurm_job_submit(job_desc, part_list, submit_uid)
    return loaded and fairpack.submit(job_desc, part_list, TABLE) or slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return loaded and fairpack.modify(job_desc, job_rec, part_list, TABLE, modify_uid) or slurm.SUCCESS
end
