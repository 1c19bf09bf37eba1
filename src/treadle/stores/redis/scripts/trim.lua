#!lua flags=allow-oom
-- Drop a bounded amount of what is old or idle.
-- In:  stages_kept, kept_from? (the first batch of events that must stay)
-- Out: how much went

local call = require('call')
local gates = require('gates')
local events = require('events')
local keys = require('keys')
local stages = require('stages')
local writes = require('writes')
local args, now = call.args, call.now

local MOST, MOST_BYTES = call.batch, 8 * 2 ^ 20

local function trim_events()
  local trimmed, count, bytes = redis.call('HGET', keys.meta, 'trimmed') or 0, 0, 0
  local most = math.min(MOST, (tonumber(args.kept_from) or math.huge) - trimmed - 1)
  while count < most and bytes < MOST_BYTES do
    local batch = events.read(trimmed + count + 1, 1)[1]
    if not batch or batch.time >= now - $EVENTS_KEPT then break end
    count, bytes = count + 1, bytes + #batch.events
  end
  if count > 0 then
    redis.call('XTRIM', keys.events, 'MINID', '0-' .. call.exact(trimmed + count + 1))
    writes.increment(keys.meta, 'trimmed', count)
  end
  return count
end

local function trim_activity()
  local count = 0
  for _, field in ipairs(redis.call('HKEYS', keys.activity)) do
    local minute = field:match('^[^:]*')
    if tonumber(minute) < now - $ACTIVITY_KEPT then
      redis.call('UNLINK', keys.by_name(minute))
      writes.put('HDEL', keys.activity, field)
      count = count + 1
    end
  end
  return count
end

local function trim_throttles()
  local full = call.up_to(keys.buckets, now, MOST)
  for _, key in ipairs(full) do
    writes.put('ZREM', keys.buckets, key)
    gates.change(key)
  end
  gates.save()
  return #full
end

local function trim_stages()
  local abandoned = call.up_to(keys.stages, now - args.stages_kept, MOST)
  for _, stage in ipairs(abandoned) do stages.drop(stage) end
  return #abandoned
end

local count = trim_events() + trim_activity() + trim_throttles() + trim_stages()
writes.flush()
return cjson.encode(count)
