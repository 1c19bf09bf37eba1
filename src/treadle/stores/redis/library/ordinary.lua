-- Storing a new *ordinary* job: a top-level one that is due at once, has small documents, and has
-- none of the `NewJob` fields after `kind`, which it comes without. It has nothing to decide, so
-- it is written straight to its keys, and the code that moves jobs is not loaded.

local call = require('call')
local events = require('events')
local fronts = require('fronts')
local keys = require('keys')
local rows = require('rows')
local subqueues = require('subqueues')
local writes = require('writes')

local ordinary = {}

local null, put = cjson.null, writes.put
local PAYLOADS, QUEUED = keys.documents('payload'), keys.in_state('queued')

-- Nothing holds on to the job, so one table serves for all.
local job = rows.blank(call.now)
job.state, job.is_plain = 'queued', true

function ordinary.insert(new)
  local id, options = new[$NewJob.id], new[$NewJob.options]
  job.id, job.name, job.kind = id, new[$NewJob.name], new[$NewJob.kind]
  job.queue, job.priority, job.seq = new[$NewJob.queue], new[$NewJob.priority], writes.next('seq')
  local subqueue = subqueues.of(job)
  put('HSET', keys.jobs, id, rows.pack(job))
  put('HSET', PAYLOADS, id, new[$NewJob.payload])
  if options ~= null then put('HSET', keys.documents('options'), id, options) end
  put('ZADD', QUEUED, '0', rows.in_state(job))
  put('ZADD', subqueue.ready_key, '0', rows.in_ready_set(job))
  fronts.raise('ungated', subqueue.id, job.priority, 0, job.seq)
  events.record('enqueued', job)
  events.wake_workers = true
end

return ordinary
