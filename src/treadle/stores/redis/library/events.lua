-- What a script records besides jobs: its events, how many jobs finished, and whether to wake
-- workers.

local call = require('call')
local keys = require('keys')
local writes = require('writes')

local events = {
  wake_workers = false,
  hints = {},  -- for waiters: see `Store.watch`
}

local null = cjson.null

local batches, finished = {}, {}

function events.add(event)
  local batch = batches[#batches]
  if not batch or #batch == $BATCH then
    batch = {}
    batches[#batches + 1] = batch
  end
  batch[#batch + 1] = event
end

function events.record(what, job, reason, data)
  events.add({
    what, job.kind, job.id, job.name, job.attempts, job.root or null, reason or null, data or null,
  })
end

function events.count_finished(state, name)
  local names = finished[state] or {}
  finished[state], names[name] = names, (names[name] or 0) + 1
end

-- Returns the JSON of each batch of events, and the number of the first.
function events.save()
  for state, names in pairs(finished) do
    local minute = call.exact(call.now - call.now % $MINUTE)
    for name, count in pairs(names) do
      writes.increment(keys.activity, minute .. ':' .. state, count)
      writes.increment(keys.by_name(minute), state .. ':' .. name, count)
    end
  end
  local texts, first, time = {}, nil, call.exact(call.now)
  for i, batch in ipairs(batches) do
    texts[i] = cjson.encode(batch)
    local id = redis.call('XADD', keys.events, '0-*', 'time', time, 'events', texts[i])
    first = first or tonumber(id:sub(3))
  end
  -- A user who may not publish loses only the wake-up.
  if events.wake_workers then redis.pcall('PUBLISH', keys.wakeups, '') end
  if events.hints[1] then redis.pcall('PUBLISH', keys.hints, table.concat(events.hints, ' ')) end
  return texts, first
end

-- The time and events (as JSON) of each of the first batches from a number on.
function events.read(first, most)
  local found = redis.call('XRANGE', keys.events, '0-' .. call.exact(first), '+', 'COUNT', most)
  for i, entry in ipairs(found) do
    found[i] = {time = tonumber(entry[2][2]), events = entry[2][4]}
  end
  return found
end

return events
