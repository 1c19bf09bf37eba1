-- One script's view of the jobs. They are loaded in batches and changed in memory, and what must
-- change in the indexes is worked out when they are saved.

local call = require('call')
local keys = require('keys')
local rows = require('rows')
local states = require('states')
local writes = require('writes')

local jobs = {}

local put, exact, pack, type = writes.put, call.exact, struct.pack, type
local known = {}   -- id -> the job, its row while that is still packed, or false if there is none
local changed = {} -- to be saved
local fresh = {}   -- changed since `take_fresh`
local subqueues = {}

function jobs.load(ids)
  local unknown = {}
  for i = 1, #ids do
    if known[ids[i]] == nil then unknown[#unknown + 1] = ids[i] end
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
  return job.deadline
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

-- Those of these jobs that exist.
function jobs.get_all(ids)
  jobs.load(ids)
  local found = {}
  for i = 1, #ids do found[#found + 1] = jobs.get(ids[i]) end
  return found
end

-- Mark a job as changed. `job.fresh` is nil until its first change, true after a change, and false
-- once `take_fresh` has returned the job.
function jobs.touch(job)
  if job.fresh then return end
  if job.fresh == nil then changed[#changed + 1] = job end
  job.fresh, fresh[#fresh + 1] = true, job
end

function jobs.add(job)
  known[job.id] = job
  jobs.touch(job)
end

function jobs.forget(job)
  job.state, job.deadline, known[job.id] = nil, nil, false
  jobs.touch(job)
end

function jobs.step_id(expansion_id, position)
  return string.format('%s.%d', expansion_id, position)
end

function jobs.subqueue(job)
  local by_name = subqueues[job.queue]
  if not by_name then
    by_name = {}
    subqueues[job.queue] = by_name
  end
  local place = job.reserved_for and job.name .. '\0' .. job.reserved_for or job.name
  local subqueue = by_name[place]
  if not subqueue then
    local id = cjson.encode({job.queue, job.name, job.reserved_for})
    subqueue = {id = id, ready_key = keys.ready(id)}
    by_name[place] = subqueue
  end
  return subqueue
end

-- The jobs changed since the last call, with their timers brought up to date.
function jobs.take_fresh()
  local taken = fresh
  fresh = {}
  for i = 1, #taken do
    local job = taken[i]
    local timer = wake_at(job)
    if timer and timer ~= job.timer then
      put('ZADD', keys.timers, exact(timer), job.id)
    elseif job.timer and not timer then
      put('ZREM', keys.timers, job.id)
    end
    job.timer, job.fresh = timer, false
  end
  return taken
end

local indexes = {} -- state -> its key

local function index_of(state)
  indexes[state] = indexes[state] or keys.in_state(state)
  return indexes[state]
end

local function refile(job)
  local old, new = job.saved_state, job.state
  local member = pack('>sssI6c0', job.queue, job.name, job.parent and 's' or 'j', job.seq, job.id)
  if old then put('ZREM', index_of(old), member) end
  if new then put('ZADD', index_of(new), '0', member) end
  if not job.parent then
    if states.FINISHED[old] then put('ZREM', keys.finished(old), job.id) end
    if states.FINISHED[new] then put('ZADD', keys.finished(new), exact(job.finished_at), job.id) end
  elseif new then
    local expansion_id, position = job.id:match('^(.*)%.(.*)$')
    writes.set_byte(keys.step_states(expansion_id), position, states.LETTERS[new]:byte())
  end
end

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
