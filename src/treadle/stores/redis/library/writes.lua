-- Writes wait here, so that a whole batch of jobs costs one command for each key. Reads see them
-- only after `flush`, which makes the removals before the additions.

local call = require('call')
local keys = require('keys')

local writes = {}

local COMMANDS = {'ZREM', 'SREM', 'HDEL', 'ZADD', 'SADD', 'HSET', 'BITFIELD'}
local waiting, increments, counters = {}, {}, {}

-- Add one or two values to a command.
function writes.put(command, key, first, second)
  local by_key = waiting[command]
  local values = by_key and by_key[key]
  if values then
    local count = values.count
    values[count + 1], values[count + 2] = first, second
    values.count = count + (second and 2 or 1)
  elseif by_key then
    by_key[key] = {first, second, count = second and 2 or 1}
  else
    waiting[command] = {[key] = {first, second, count = second and 2 or 1}}
  end
end

function writes.set_byte(key, offset, byte)
  writes.put('BITFIELD', key, 'SET', 'u8')
  writes.put('BITFIELD', key, '#' .. offset, byte)
end

function writes.increment(key, field, by)
  local fields = increments[key] or {}
  increments[key], fields[field] = fields, (fields[field] or 0) + by
end

-- The next value of one of the namespace's counters.
function writes.next(counter)
  counters[counter] = (counters[counter] or redis.call('HGET', keys.meta, counter) or 0) + 1
  return counters[counter]
end

function writes.flush()
  if not (next(waiting) or next(increments) or next(counters)) then return end
  for counter, value in pairs(counters) do
    writes.put('HSET', keys.meta, counter, call.exact(value))
  end
  for _, command in ipairs(COMMANDS) do
    if waiting[command] then
      for key, values in pairs(waiting[command]) do call.spread(command, key, values) end
    end
  end
  for key, fields in pairs(increments) do
    for field, by in pairs(fields) do
      if by ~= 0 and redis.call('HINCRBY', key, field, call.exact(by)) == 0 then
        redis.call('HDEL', key, field)
      end
    end
  end
  waiting, increments, counters = {}, {}, {}
end

return writes
