-- The lines in which the jobs of ordered gates stand. Only the first in line is in a ready set.
--
-- A job's score is when it joined, or -1 once it has been claimed. Its `place` breaks ties.

local call = require('call')
local events = require('events')
local jobs = require('jobs')
local keys = require('keys')
local lanes = require('lanes')
local ready = require('ready')
local writes = require('writes')

local lines = {}

local PLACE, PLACE_SIZE, CLAIMED = '>I6', 6, -1
local now = call.now
local queued, changed = {}, {} -- since the last `save`: the jobs, and the keys of their lines

local function key_of(job)
  return job.gates[1][$Gate.key]
end

local function entry(job)
  return keys.line(key_of(job)), struct.pack(PLACE, job.place) .. job.id
end

function lines.first(key)
  local member = redis.call('ZRANGE', keys.line(key), 0, 0)[1]
  return member and member:sub(PLACE_SIZE + 1)
end

function lines.is_behind(job)
  return lines.first(key_of(job)) ~= job.id
end

-- Note that a job has been queued. One that is in its line already keeps its place.
function lines.join(job)
  queued[#queued + 1], changed[key_of(job)] = job, true
end

-- Put a job that has a `place` in its line.
function lines.stand(job, joined_at)
  local line, member = entry(job)
  redis.call('ZADD', line, call.exact(joined_at), member)
end

function lines.joined_at(job)
  return tonumber(redis.call('ZSCORE', entry(job)))
end

function lines.stay_first(job)
  lines.stand(job, CLAIMED)
end

-- A job that has been claimed leaves only if it has finished.
function lines.leave(job, finished)
  local line, member = entry(job)
  if finished or lines.joined_at(job) ~= CLAIMED then
    redis.call('ZREM', line, member)
    job.place, changed[key_of(job)] = nil, true
  end
end

-- A job whose timer fired late joins as of when it was due. Any other goes to the back, even if the
-- clock has stepped back.
local function add(job)
  job.place = writes.next('turn')
  local line, due = entry(job), job.run_at
  if due <= job.enqueued_at or due >= now then
    due = math.max(now, tonumber(redis.call('ZRANGE', line, -1, -1, 'WITHSCORES')[2] or 0))
  end
  lines.stand(job, due)
end

function lines.save()
  local just_queued = {}
  table.sort(queued, function(a, b) return a.seq < b.seq end)
  for _, job in ipairs(queued) do
    just_queued[job] = true
    if not job.place then add(job) end
  end
  for key in pairs(changed) do
    local id = lines.first(key)
    local job = id and jobs.get(id)
    if job and job.is_ready and ready.is_ordered(job)
      and (just_queued[job] or not ready.has(job)) then
      local subqueue, gate_set = ready.add(job)
      lanes.join(subqueue, gate_set, job)
      events.wake_workers = true
    end
  end
  queued, changed = {}, {}
end

return lines
