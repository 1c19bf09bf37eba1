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
local batch, room = nil, 0 -- the last batch, and how many more events it takes
local last, shared         -- its last record, if more events may share that, and how many do

function events.add(event)
  if room == 0 then
    batch, room = {}, $BATCH
    batches[#batches + 1] = batch
  end
  batch[#batch + 1], room, last = event, room - 1, nil
end

-- Events in a row that differ only in their jobs' ids and names share one record, which has a list
-- of each in place of the id and the name.
function events.record(what, job, reason, data)
  local kind, attempt, root = job.kind, job.attempts, job.root or null
  local is_plain = not (reason or data)
  if is_plain and last and room > 0
    and last[1] == what and last[2] == kind and last[5] == attempt and last[6] == root then
    if shared == 1 then last[3], last[4] = {last[3]}, {last[4]} end
    shared, room = shared + 1, room - 1
    last[3][shared], last[4][shared] = job.id, job.name
  else
    local event = {what, kind, job.id, job.name, attempt, root, reason or null, data or null}
    events.add(event)
    last, shared = is_plain and event, 1
  end
end

-- A job has finished: count it, record its event, and tell whoever waits for it.
function events.record_end(job, reason, error)
  local state, name = job.state, job.name
  local names = finished[state] or {}
  finished[state], names[name] = names, (names[name] or 0) + 1
  events.hints[#events.hints + 1] = job.id
  events.record(state, job, reason, error)
end

-- Store a batch, and return its number.
function events.write(time, text)
  return tonumber(redis.call('XADD', keys.events, '0-*', 'time', time, 'events', text):sub(3))
end

-- Returns the JSON of each batch of events, and the number of the first.
function events.save()
  for state, names in pairs(finished) do
    local minute = call.exact(call.now - call.now % $MINUTE)
    local by_name, total = keys.by_name(minute), 0
    for name, count in pairs(names) do
      writes.increment(by_name, state .. ':' .. name, count)
      total = total + count
    end
    writes.increment(keys.activity, minute .. ':' .. state, total)
  end
  local texts, first, time = {}, nil, call.exact(call.now)
  for i, batch in ipairs(batches) do
    texts[i] = cjson.encode(batch)
    local number = events.write(time, texts[i])
    first = first or number
  end
  if events.wake_workers then  -- A user who may not publish loses only the message.
    redis.call('XADD', keys.wakeups, 'MAXLEN', '1', '*', '', '')
    redis.pcall('PUBLISH', keys.wakeups, '')
  end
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
