-- New jobs, and their unique keys.

local call = require('call')
local documents = require('documents')
local jobs = require('jobs')
local events = require('events')
local keys = require('keys')
local life = require('lifecycle')
local writes = require('writes')

local enqueue = {}

local now, given = call.now, call.given
local takers = {} -- unique key -> the job that took it in this script

-- From the fields of a `NewJob`: the job, its payload and its options.
local function parse(new)
  local gates = new[$NewJob.gates]
  local job = {
    id = new[$NewJob.id], name = new[$NewJob.name], kind = new[$NewJob.kind],
    queue = new[$NewJob.queue], priority = new[$NewJob.priority],
    state = 'waiting', phase = 'run', token = 0, attempts = 0,
    enqueued_at = now, run_at = given(new[$NewJob.at]) or now + new[$NewJob.delay],
    expires_in = given(new[$NewJob.expires_in]),
    gates = gates[1] and gates, unique = given(new[$NewJob.unique]),
    reserved_for = given(new[$NewJob.reserved_for]),
    claimed = false, started = false, is_ready = false,
  }
  return job, call.document(new[$NewJob.payload]), given(new[$NewJob.options])
end

-- Add a job in the state `waiting`. The caller then makes it due, or leaves it to its upstreams.
function enqueue.insert(new, root)
  local job, payload, options = parse(new)
  job.seq, job.root = writes.next('seq'), root
  jobs.add(job)
  documents.set(job, 'payload', payload)
  if options then documents.set(job, 'options', options) end
  events.record('enqueued', job)
  return job
end

-- Whether the job would hold its unique key, if it was the last to take it.
local function within_hold(job)
  local mode, window = job.unique[$Unique.mode], job.unique[$Unique.window]
  if mode == 'leading' then return job.enqueued_at + window > now end
  if mode == 'trailing' then return not job.finished_at and job.token == 0 and not job.request end
  return not job.finished_at
    or (job.state == 'succeeded' or job.state == 'failed') and job.finished_at + window > now
end

function enqueue.last_taker(key)
  local id = takers[key] or redis.call('HGET', keys.unique, key)
  return id and jobs.get(id)
end

function enqueue.holder(key)
  local job = enqueue.last_taker(key)
  return job and within_hold(job) and job
end

function enqueue.take_key(job)
  takers[job.unique[$Unique.key]] = job.id
  writes.put('HSET', keys.unique, job.unique[$Unique.key], job.id)
end

local function replace(holder, new)
  local job, payload, options = parse(new)
  local window = job.unique[$Unique.window]
  life.withdraw(holder)
  life.move(holder, 'waiting') -- Its gates decide which ready set it is in.
  holder.gates = job.gates
  documents.set(holder, 'payload', payload)
  documents.set(holder, 'options', options)
  local latest = window > 0 and holder.enqueued_at + window or math.huge
  life.make_due(holder, math.min(job.run_at, latest))
end

-- Returns {position, id of the holder} for each job whose unique key was held.
function enqueue.enqueue(new_jobs, first_position)
  local merged = {}
  jobs.load_for(new_jobs)
  for i, new in ipairs(new_jobs) do
    if not jobs.get(new[$NewJob.id]) then
      local unique = given(new[$NewJob.unique])
      local holder = unique and enqueue.holder(unique[$Unique.key])
      if holder then
        if unique[$Unique.mode] == 'trailing' then replace(holder, new) end
        merged[#merged + 1] = {first_position + i - 1, holder.id}
      else
        local job = enqueue.insert(new)
        life.make_due(job, job.run_at)
        if unique then enqueue.take_key(job) end
      end
    end
  end
  return merged
end

-- The sweep that enqueues the jobs on a stage. Any client's script may advance it, so the receipts
-- are left on the stage for the producer to fetch.
function enqueue.enqueue_staged(sweep)
  local stages, stage = require('stages'), sweep.list.stage
  local done = stages.take_in(sweep.list, function(new_jobs, first_position, chunk)
    for _, new in ipairs(new_jobs) do
      local payload = new[$NewJob.payload]
      if type(payload) == 'number' then
        new[$NewJob.payload] = stages.take_attachment(stage, chunk, payload)
      end
    end
    local merged = enqueue.enqueue(new_jobs, first_position)
    if merged[1] then
      redis.call('HSET', keys.stage(stage), 'merged:' .. first_position, cjson.encode(merged))
    end
  end)
  if done then stages.leave(stage) end
  return done
end

return enqueue
