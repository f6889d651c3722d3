-- What the controller has learned of a user's kinds of job. slurm/kind_table.py describes each user's file.

local records = require("fairpack.records")
local words = require("fairpack.words")

local LONGEST_TEXT = 200
local COUNTERS = words.set(words.list("seed,run,trial,fold,rep,exp,job,task,lr"))

local kinds, readers = {}, {}

-- Without the numbers that tell one run from the next. profiles/kinds.py has the same rule.
local function without_counters(text)
    return (
        text:sub(-LONGEST_TEXT)
            :gsub("%f[%a](%a+)([-_=]?)%d[%d.]*[eE]%-?%d+", function(word, joint)
                return COUNTERS[word:lower()] and word .. joint .. "#"
            end)
            :gsub("%f[%a](%a+)([-_=]?)%d[%d.]*", function(word, joint)
                return COUNTERS[word:lower()] and word .. joint .. "#"
            end)
            :gsub("%d%d%d%d%-%d%d%-%d%d[-_Tt][%d:-]+%d", "#")
            :gsub("%d%d%d%d%-%d%d%-%d%d", "#")
            :gsub("%d%d%d%d%d%d+", "#")
            :gsub("([-_/])%d+$", "%1#")
    )
end

function kinds.name_of(work_dir, job_name)
    return (without_counters(work_dir) .. "/" .. without_counters(job_name)):sub(-LONGEST_TEXT)
end

function readers.rule(file, _, values)
    file.stretch = records.number(values.stretch)
end

function readers.kind(file, name, values)
    local kind = { cheaper = words.names(values.cheaper), max_time_s = tonumber(values.max_time_s or "") }
    for _, pair in ipairs(records.pairs(values.speeds)) do
        kind.speeds = kind.speeds or {}
        kind.speeds[pair[1]:lower()] = math.max(records.number(pair[2]), 0.01)
    end
    file.kinds[words.unquote(values.account or "") .. " " .. name] = kind
end

local function parse(text)
    local file = { kinds = {} }
    records.check(text, "fairpack-kinds 1")
    records.read(text, readers, file)
    assert(file.stretch, "it lacks a record")
    return file
end

-- It is read at most once for each table.
local function file_of(uid, cluster)
    cluster.kind_files = cluster.kind_files or {}
    if cluster.kind_files[uid] == nil then
        cluster.kind_files[uid] = records.load(("%sprofiles/%.0f.txt"):format(cluster.folder, uid), parse)
    end
    return cluster.kind_files[uid]
end

-- The controller raises the time limit of a job that lands on a cheaper type, which the site must allow.
local function may_be_slowed(job, places, kind, stretch)
    return job.is_batch and not words.first(places, function(place)
        local live = place.live
        local is_defaulted = live.default_time and live.default_time ~= slurm.NO_VAL
        local limit_min = job.time_limit_min or is_defaulted and live.default_time or live.max_time
        local longest_min = live.max_time == slurm.INFINITE and math.huge or live.max_time
        return limit_min * stretch > math.min(longest_min, (kind.max_time_s or math.huge) / 60)
    end)
end

-- Its `speeds` by lower-case type, and the `cheaper` types that it should try first. Nothing if none are learned.
function kinds.learned(job, stated, places, cluster)
    local record = job.record
    local file = cluster.steers and record.user_id and file_of(record.user_id, cluster)
    if not file then
        return nil
    end
    local account, job_name = (job.account or ""):lower(), record.name or ""
    local is_probed = file.kinds[" " .. job_name]
    local name = stated.profile or is_probed and job_name or kinds.name_of(record.work_dir or "", job_name)
    local kind = file.kinds[account .. " " .. name] or file.kinds[" " .. name] or file.kinds[account .. " -"]
    return kind and kind.speeds and {
        speeds = kind.speeds,
        cheaper = kind.cheaper[1] and may_be_slowed(job, places, kind, file.stretch) and kind.cheaper or {},
    }
end

return kinds
