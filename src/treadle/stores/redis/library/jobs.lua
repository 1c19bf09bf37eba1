-- One script's view of the jobs. They are loaded in batches and changed in memory, and what must
-- change in the indexes is worked out when they are saved.

local call = require('call')
local keys = require('keys')
local rows = require('rows')
local states = require('states')
local writes = require('writes')

local jobs = {}

local put, exact, type = writes.put, call.exact, type
local known = {}   -- id -> the job, its row while that is still packed, or false if there is none
local changed = {} -- to be saved
local fresh = {}   -- changed since `take_fresh`
local changed_count, fresh_count = 0, 0

function jobs.load(ids)
  local unknown, count = {}, 0
  for i = 1, #ids do
    if known[ids[i]] == nil then
      count = count + 1
      unknown[count] = ids[i]
    end
  end
  local found = call.spread('HMGET', keys.jobs, unknown)
  for i = 1, #unknown do known[unknown[i]] = found[i] end
end

-- Load the jobs of a list of records that each begin with an id.
function jobs.load_for(records)
  local ids = {}
  for i = 1, #records do ids[i] = records[i][1] end
  jobs.load(ids)
end

-- When the clock will next move the job, if ever.
local function wake_at(job)
  if job.state == 'scheduled' or job.state == 'retrying' then return job.run_at end
  return job.deadline or false
end

function jobs.get(id)
  local job = known[id]
  if job == nil then
    job = redis.call('HGET', keys.jobs, id)
    known[id] = job
  end
  if type(job) == 'string' then
    job = rows.unpack(id, job)
    job.timer = wake_at(job)
    known[id] = job
  end
  return job or nil
end

-- The row of a job that has been loaded, unless this script has already looked at the job.
function jobs.untouched_row(id)
  return type(known[id]) == 'string' and known[id]
end

-- Write over such a row. The caller brings the indexes up to date.
function jobs.replace_row(id, row)
  known[id] = row
  put('HSET', keys.jobs, id, row)
end

-- Those of these jobs that exist.
function jobs.get_all(ids)
  jobs.load(ids)
  local found = {}
  for i = 1, #ids do found[#found + 1] = jobs.get(ids[i]) end
  return found
end

-- Mark a job as changed.
function jobs.touch(job)
  if job.fresh then return end
  fresh_count = fresh_count + 1
  job.fresh, fresh[fresh_count] = true, job
end

function jobs.add(job)
  known[job.id] = job
  jobs.touch(job)
end

-- Have a job read again if it is wanted, as one that has been written without this view.
function jobs.unload(id)
  known[id] = nil
end

function jobs.forget(job)
  job.state, job.deadline, known[job.id] = nil, nil, false
  jobs.touch(job)
end

function jobs.step_id(expansion_id, position)
  return string.format('%s.%d', expansion_id, position)
end

-- The jobs changed since the last call, with their timers brought up to date.
function jobs.take_fresh()
  local taken = fresh
  fresh, fresh_count = {}, 0
  for i = 1, #taken do
    local job = taken[i]
    local timer = wake_at(job)
    if timer and timer ~= job.timer then
      put('ZADD', keys.timers, exact(timer), job.id)
    elseif job.timer and not timer then
      put('ZREM', keys.timers, job.id)
    end
    job.timer, job.fresh = timer, false
    if not job.changed then
      changed_count = changed_count + 1
      job.changed, changed[changed_count] = true, job
    end
  end
  return taken
end

local function refile(job)
  local old, new = job.saved_state, job.state
  local member = rows.in_state(job)
  if old then put('ZREM', keys.in_state(old), member) end
  if new then put('ZADD', keys.in_state(new), '0', member) end
  if not job.parent then
    if states.FINISHED[old] then put('ZREM', keys.finished(old), job.id) end
    if states.FINISHED[new] then put('ZADD', keys.finished(new), exact(job.finished_at), job.id) end
  elseif new then
    local expansion_id, position = job.id:match('^(.*)%.(.*)$')
    writes.set_byte(keys.step_states(expansion_id), position, states.LETTERS[new]:byte())
  end
end

-- Call it after `take_fresh`.
function jobs.save()
  for i = 1, #changed do
    local job = changed[i]
    if job.state ~= job.saved_state then refile(job) end
    if job.state then
      put('HSET', keys.jobs, job.id, rows.pack(job))
    else
      put('HDEL', keys.jobs, job.id)
    end
  end
end

return jobs
