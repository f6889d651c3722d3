-- The fields of an edit as they were sent. Slurm passes one edit to each task of an array in turn, with whatever
-- the plugin wrote into it for the task before.

local request = require("fairpack.request")

local sent = {}

local last -- the latest edit that the plugin changed

local function family_of(job_rec)
    return request.count(job_rec.array_job_id) or request.count(job_rec.het_job_id)
end

local function is_passed_on(job_desc, job_rec, uid)
    return last
        and last.family == family_of(job_rec)
        and last.job_id ~= job_rec.job_id
        and last.uid == uid
        and os.time() <= last.at_s + 1
        and last.extra == job_desc.extra
        and last.features == job_desc.features
end

-- It also takes the plugin's changes for another task out of `job_desc`.
function sent.of(job_desc, job_rec, uid)
    local before = is_passed_on(job_desc, job_rec, uid) and last.before or {}
    last = nil
    for field, value in pairs(before) do
        job_desc[field] = value or ""
    end
    return setmetatable({ before = before }, {
        __index = function(_, field)
            if before[field] ~= nil then
                return before[field] or nil
            end
            return job_desc[field]
        end,
    })
end

function sent.change(job_desc, job_rec, uid, fields, changes)
    local before = fields.before
    for field, value in pairs(changes) do
        before[field] = fields[field] or false
        job_desc[field] = value
    end
    if next(before) and family_of(job_rec) then
        last = { family = family_of(job_rec), job_id = job_rec.job_id, uid = uid, at_s = os.time(), before = before }
        last.extra, last.features = job_desc.extra, job_desc.features
    end
end

return sent
