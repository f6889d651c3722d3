-- The form of the published files: a header, then a kind, a name and `key=value` words on each line.

local words = require("fairpack.words")

local MAX_BYTES = 4 * 1024 * 1024

local records = {}

-- Nothing if the file cannot be read.
function records.contents(path)
    local file = io.open(path, "rb")
    if not file then
        return nil
    end
    local size = file:seek("end")
    local text = size and size <= MAX_BYTES and file:seek("set") and file:read(size) or nil
    file:close()
    return text
end

-- What `parse` makes of the file. False if it is missing, or damaged, which is logged.
function records.load(path, parse)
    local text = records.contents(path)
    if not text then
        return false
    end
    local ok, parsed = pcall(parse, text)
    if not ok then
        slurm.log_error("fairpack cannot read %s", path .. ": " .. tostring(parsed))
    end
    return ok and parsed
end

function records.check(text, header)
    local is_whole = text:sub(1, #header + 1) == header .. "\n" and text:sub(-5) == "\nend\n"
    assert(is_whole, "it is cut short, or does not begin with " .. header)
end

-- Passes each record to the reader of its kind, if there is one.
function records.read(text, readers, into)
    for kind, name, rest in text:gmatch("\n(%l+) (%S+)([^\n]*)") do
        if readers[kind] then
            readers[kind](into, words.unquote(name), words.pairs(rest))
        end
    end
end

function records.number(text)
    return (assert(tonumber(text), "it lacks a number"))
end

-- The items of `a:b,c:d`, each as a list of two.
function records.pairs(text)
    return words.list(text, function(item)
        local first, second = item:match("^([^:]*):(.*)$")
        return { words.unquote(first), words.unquote(second) }
    end)
end

return records
