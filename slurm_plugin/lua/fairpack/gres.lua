-- The four fields in which a job can ask for GPUs.

local words = require("fairpack.words")

local FIELDS = { "tres_per_job", "tres_per_node", "tres_per_task", "tres_per_socket" }

local gres = {}

function gres.fields_of(job)
    local fields = {}
    for _, field in ipairs(FIELDS) do
        fields[field] = job[field]
    end
    return fields
end

-- The type and count of an entry such as gres/gpu:a100:2, gres/gpu=2 or gpu. Nothing for another resource.
function gres.entry(entry, name)
    local rest = entry:gsub("^gres[/:]", ""):match("^" .. name .. "(.*)$")
    if not rest or rest:find("^[^:=]") then
        return nil
    end
    local before, count = rest:match("^(.*)[:=](%d+)$")
    local gpu_type = (before or rest):sub(2)
    return { type = gpu_type ~= "" and gpu_type or nil, count = count or "1" }
end

local function gpu_entry(entry)
    return gres.entry(entry, "gpu")
end

-- Nothing for a job without GPUs. `type` is set if every entry has the same one, and `is_typed` if any has one.
function gres.parse(fields)
    local request, types = { is_typed = false, is_marked = false }, {}
    for field, text in pairs(fields) do
        for _, entry in ipairs(words.list(text)) do
            local gpus = gpu_entry(entry)
            if not gpus then
                request.has_other_gres = request.has_other_gres or not entry:find("^cpu[:=]")
            elseif tonumber(gpus.count) > 0 then
                request.is_repeated = request.is_repeated or request[field] ~= nil
                request[field] = tonumber(gpus.count)
                request.is_typed = request.is_typed or gpus.type ~= nil
                request.is_marked = request.is_marked or gpus.type ~= nil and gpus.count:find("^0") ~= nil
                types[gpus.type or ""] = true
            end
        end
    end
    local first = next(types)
    request.type = request.is_typed and not next(types, first) and first or nil
    request.is_marked = request.is_marked and request.type ~= nil
    return first and request
end

-- The same fields, asking for this type or for none. Other resources stay as they are.
function gres.retyped(fields, gpu_type, is_marked)
    local function rewrite(entry)
        local gpus = gpu_entry(entry)
        if not gpus or tonumber(gpus.count) == 0 then
            return entry
        end
        local count = (is_marked and "0" or "") .. gpus.count:gsub("^0+", "")
        return "gres/gpu" .. (gpu_type and ":" .. gpu_type or "") .. (entry:find("=") and "=" or ":") .. count
    end
    local changed = {}
    for field, text in pairs(fields) do
        changed[field] = table.concat(words.list(text, rewrite), ",")
    end
    return changed
end

-- The count in --cpus-per-gpu or --mem-per-gpu.
function gres.per_gpu(text)
    local gpus = text and gpu_entry(text)
    return gpus and tonumber(gpus.count)
end

return gres
