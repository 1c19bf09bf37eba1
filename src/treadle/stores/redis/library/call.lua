-- What every script starts from: its arguments and the time.
--
-- ARGV[1] is the arguments, as a JSON object. ARGV[2] is the time, or '' for the server's.

local call = {args = cjson.decode(ARGV[1]), now = tonumber(ARGV[2])}

if not call.now then
  local time = redis.call('TIME')
  call.now = time[1] * 1000000 + time[2]
end

local null = cjson.null

-- A value that came in JSON, with nil for null.
function call.given(value)
  if value ~= null then return value end
end

-- A time, fit to go out in JSON. It goes as text: cjson and tostring keep only 14 of its digits.
function call.exact(time)
  return time and string.format('%d', time) or null
end

-- Lua unpacks at most 8,000 values. This is a multiple of every command's values an item.
local MOST_VALUES = 4000

-- Run a command that takes any number of values after its key. Lists that it gives are joined.
function call.spread(command, key, values)
  local joined = {}
  for first = 1, #values, MOST_VALUES do
    local last = math.min(first + MOST_VALUES - 1, #values)
    local reply = redis.call(command, key, unpack(values, first, last))
    if first == 1 then
      joined = reply
    elseif type(reply) == 'table' then
      for i = 1, #reply do joined[first + i - 1] = reply[i] end
    end
  end
  return joined
end

-- The first members of a sorted set whose scores are at most `time`.
function call.up_to(key, time, most)
  return redis.call('ZRANGEBYSCORE', key, '-inf', time, 'LIMIT', 0, most)
end

function call.lowest_score(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

function call.set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

return call
