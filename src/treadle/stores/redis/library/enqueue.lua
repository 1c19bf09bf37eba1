-- New jobs, and their unique keys.

local call = require('call')
local documents = require('documents')
local jobs = require('jobs')
local events = require('events')
local keys = require('keys')
local life = require('lifecycle')
local rows = require('rows')
local writes = require('writes')

local enqueue = {}

local now, given = call.now, call.given
local takers = {} -- unique key -> the job that took it in this script

-- From the fields of a `NewJob`: the job, its payload and its options.
local function parse(new)
  local job, gates = rows.blank(now), new[$NewJob.gates]
  job.id, job.name, job.kind = new[$NewJob.id], new[$NewJob.name], new[$NewJob.kind]
  job.queue, job.priority = new[$NewJob.queue], new[$NewJob.priority]
  job.run_at = given(new[$NewJob.at]) or now + new[$NewJob.delay]
  job.expires_in, job.gates = given(new[$NewJob.expires_in]), gates[1] and gates
  job.unique, job.reserved_for = given(new[$NewJob.unique]), given(new[$NewJob.reserved_for])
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

-- Insert a top-level job, unless its unique key is held. Then return the id of the holder.
local function insert_or_merge(new)
  local unique = given(new[$NewJob.unique])
  local holder = unique and enqueue.holder(unique[$Unique.key])
  if holder then
    if unique[$Unique.mode] == 'trailing' then replace(holder, new) end
    return holder.id
  end
  local job = enqueue.insert(new)
  life.make_due(job, job.run_at)
  if unique then enqueue.take_key(job) end
end

-- Returns {position, id of the holder} for each job whose unique key was held.
function enqueue.enqueue(new_jobs, first_position)
  local merged, written, ordinary = {}, {}, require('ordinary')
  jobs.load_for(new_jobs)
  for i = 1, #new_jobs do
    local new, id = new_jobs[i], new_jobs[i][$NewJob.id]
    local is_repeat = written[id] or jobs.get(id)
    if not is_repeat and new[$NewJob.kind + 1] == nil then
      ordinary.insert(new)
      written[id] = true
    elseif not is_repeat then
      local holder = insert_or_merge(new)
      if holder then merged[#merged + 1] = {first_position + i - 1, holder} end
    end
  end
  for id in pairs(written) do jobs.unload(id) end
  return merged
end

return enqueue
