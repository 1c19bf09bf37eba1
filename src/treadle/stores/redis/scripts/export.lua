#!lua flags=no-writes
-- What a copy reads, besides what `export_jobs` gives and the contract's own operations.
-- In:  part, and for one that comes in pages: cursor ('0' at first), state (of ids), kind (of
--      documents)
-- Out: a list; or for a page, [the cursor to go on from, '0' at the end; a list]

local call = require('call')
local keys = require('keys')
local args, exact = call.args, call.exact

-- A page of a sorted set. Its cursor is a rank, which holds still as long as the store does.
local function members(key)
  local first = tonumber(args.cursor)
  local page = redis.call('ZRANGE', key, first, first + call.batch - 1)
  return page[call.batch] and exact(first + call.batch) or '0', page
end

local parts = {}

function parts.backlog() return call.up_to(keys.backlog, '+inf', 100) end

function parts.kinds() return redis.call('SMEMBERS', keys.kinds) end

function parts.stopping() return redis.call('SMEMBERS', keys.stopping) end

function parts.ids()
  local cursor, page = members(keys.in_state(args.state))
  for i, member in ipairs(page) do
    page[i] = member:sub((select(5, struct.unpack('>sssI6', member)))) -- See `rows.in_state`.
  end
  return {cursor, page}
end

-- A document may be large, and its size is not known before it is read, so few are read at once.
function parts.documents()
  local cursor, page, bytes = args.cursor, {}, 0
  repeat
    local fields
    cursor, fields = unpack(redis.call('HSCAN', keys.named(args.kind), cursor, 'COUNT', 1))
    for at = 2, #fields, 2 do page[#page + 1], bytes = fields[at], bytes + #fields[at] end
  until cursor == '0' or #page >= call.batch or bytes >= $PAGE_SIZE
  return {cursor, page}
end

function parts.limits()
  local cursor, fields = unpack(redis.call('HSCAN', keys.limits, args.cursor, 'COUNT', call.batch))
  local page = {}
  for at = 2, #fields, 2 do
    local settings = cmsgpack.unpack(fields[at])
    settings.target = fields[at - 1]
    page[at / 2] = call.all_exact(settings)
  end
  return {cursor, page}
end

function parts.buckets()
  local cursor, gate_keys = members(keys.gate_keys)
  local page = {}
  for _, key in ipairs(gate_keys) do
    local level = require('gates').level(key)
    if level.full_at > 0 then
      page[#page + 1] = {
        key = key, size = level.size, full_at = exact(level.full_at),
        opens_at = exact(level.opens_at), interval = exact(level.interval),
      }
    end
  end
  return {cursor, page}
end

return cjson.encode(parts[args.part]())
