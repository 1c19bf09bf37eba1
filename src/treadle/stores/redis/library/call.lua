-- What every script starts from: its arguments and the time.
--
-- ARGV[1] is the arguments, as a JSON object. ARGV[2] is the time, or '' for the server's.
-- ARGV[3] is the *batch*: how many jobs a script may take on beyond those that it was asked about.
-- Any others are *attachments*: large documents, which so cross the wire without being escaped.

local call = {args = cjson.decode(ARGV[1]), now = tonumber(ARGV[2]), batch = tonumber(ARGV[3])}
call.attachments = #ARGV - 3

if not call.now then
  local time = redis.call('TIME')
  call.now = time[1] * 1000000 + time[2]
end

local null = cjson.null

-- A value that came in JSON, with nil for null.
function call.given(value)
  if value ~= null then return value end
end

-- Likewise a document, for which a number may stand: that of an attachment, from 1.
function call.document(value)
  if type(value) == 'number' then return ARGV[3 + value] end
  if value ~= null then return value end
end

local format, last_number, last_text = string.format, nil, null

-- A whole number as text, or null. Times go out in JSON so, since cjson and tostring keep only 14
-- of their digits. The last answer is kept, because a batch tends to ask for the same time again.
function call.exact(number)
  if number ~= last_number then last_number, last_text = number, number and format('%d', number) end
  return last_text or null
end

-- A copy of a table, with every number in it as text.
function call.all_exact(fields)
  local copy = {}
  for key, value in pairs(fields) do
    local kind = type(value)
    if kind == 'number' then value = call.exact(value) end
    if kind == 'table' then value = call.all_exact(value) end
    copy[key] = value
  end
  return copy
end

-- Lua unpacks at most 8,000 values. This number must never split one item's values, such as a score
-- and its member, so it is a multiple of 2 and of 4.
local MOST_VALUES = 4000

-- Run a command that takes any number of values after its key. Lists that it gives are joined.
function call.spread(command, key, values)
  if not values[1] then return {} end
  if not values[MOST_VALUES] then return redis.call(command, key, unpack(values)) end
  local joined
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
  return redis.call('ZRANGEBYSCORE', key, '-inf', time, 'LIMIT', '0', most)
end

function call.lowest_score(key)
  return tonumber(redis.call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
end

function call.set_of(list)
  local set = {}
  for i = 1, #list do set[list[i]] = true end
  return set
end

return call
