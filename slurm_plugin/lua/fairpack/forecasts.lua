-- Reads the forecasts that the controller publishes. slurm/forecast_table.py describes their file.

local records = require("fairpack.records")
local words = require("fairpack.words")

local forecasts, readers = {}, {}

local function amount(text)
    local number = records.number(text)
    assert(number >= 0, "it has a number below zero")
    return number
end

function readers.rule(outlook, _, values)
    for _, key in ipairs({ "long_job_s", "typical_run_s", "clearly_sooner", "catalogue_error" }) do
        outlook[key] = amount(values[key])
    end
end

function readers.outside(outlook, _, values)
    outlook.outside_partitions = words.set(words.names(values.partitions))
    outlook.outside_qos = words.set(words.names(values.qos))
end

function readers.wait(outlook, gpu_type, values)
    outlook.waits_s[gpu_type] = amount(values.wait_s)
end

-- The users' records are most of a large file, and stay as text.
local function parse(text)
    records.check(text, "fairpack-forecasts 1")
    local outlook = { text = text, waits_s = {} }
    records.read(text:sub(1, text:find("\nrun ", 1, true) or -1), readers, outlook)
    assert(outlook.clearly_sooner and outlook.outside_qos, "it lacks a record")
    assert(math.min(outlook.clearly_sooner, outlook.catalogue_error) >= 1, "it would rule out every type")
    return outlook
end

-- False if the file is missing or damaged. It is read at most once for each table.
function forecasts.of(cluster)
    if cluster.outlook == nil then
        cluster.outlook = records.load(cluster.folder .. "forecasts.txt", parse)
    end
    return cluster.outlook
end

-- How long this user's jobs run on their fastest type. Nothing if their runs are no evidence, and 0 if their
-- record is damaged.
function forecasts.run_s(outlook, account, user)
    local start = ("\nrun %s user=%s "):format(words.quote(account), words.quote(user))
    local _, last = outlook.text:find(start, 1, true)
    return last and (tonumber(words.pairs(outlook.text:match("^[^\n]*", last)).run_s or "") or 0)
end

return forecasts
