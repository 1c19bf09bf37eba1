-- The state changes of one job. Every operation of the store contract is built from these.

local call = require('call')
local documents = require('documents')
local jobs = require('jobs')
local events = require('events')
local ready = require('ready')
local states = require('states')

local life = {
  resting = {}, -- steps that have come to rest, whose runs have yet to hear of it
  queued = {},  -- jobs that workers are to be woken for, unless this script claims them
}

local now = call.now

-- A job that becomes `queued` joins its ready set at the next `transaction.sync`.
function life.move(job, state)
  if job.is_ready then ready.leave(job) end
  job.state = state
  jobs.touch(job)
end

-- Call it before a job leaves the queue other than through its lane. A parked lane opens when its
-- first job leaves, because the next job may carry a larger limit.
function life.withdraw(job, finished)
  if job.place then require('lines').leave(job, finished) end
  local gate_set = job.is_ready and ready.gate_set(job) or ''
  if gate_set ~= '' then
    require('lanes').join(require('subqueues').of(job).id, gate_set, job)
    events.wake_workers = true
  end
end

function life.queue(job)
  if job.phase == 'gather' then job.deadline = nil end
  life.move(job, 'queued')
  life.queued[#life.queued + 1] = job
end

-- Give a job the state that its other fields call for, and free its slots if it is quiet. Call it
-- whenever the job's claim, upstreams, steps or delay may have ended.
function life.proceed(job)
  if job.claimed or job.pending then
    if not job.finished_at then life.move(job, 'waiting') end
    return
  end
  if job.finished_at or job.phase ~= 'gather' then
    while job.slots do require('gates').free_slot(job, #job.slots) end
  end
  if job.finished_at then
    if job.parent then life.resting[#life.resting + 1] = job end
  elseif job.blockers then
    life.move(job, 'waiting')
  elseif job.run_at > now and job.phase ~= 'gather' then
    life.move(job, job.started and 'retrying' or 'scheduled')
    events.wake_workers = true
  else
    life.queue(job)
  end
end

-- Give a job that has not started its due time, and the expiry that counts from it.
function life.make_due(job, at)
  job.run_at = at
  job.deadline = job.expires_in and states.ATTEMPT_PHASES[job.phase] and at + job.expires_in or nil
  life.proceed(job)
end

-- Every job finishes here, but for those of `plain.succeed`.
function life.finish(job, state, reason, error)
  if job.gates then life.withdraw(job, true) end
  life.move(job, state)
  job.finished_at, job.reason, job.deadline = now, reason, nil
  if error or (reason and job.token > 0) then documents.set(job, 'error', error) end
  events.record_end(job, reason, error)
  life.proceed(job)
end

local function is_mid_attempt(job)
  if job.claimed then return job.phase == 'run' end
  local history = job.started and cjson.decode(documents.get(job, 'history') or '[]') or {}
  local ending = history[1] and history[#history][$PastAttempt.ending]
  return ending == 'released' or ending == 'crashed'
end

-- Cancel one job, or mark it `cancelling` if it is protected.
function life.cancel(job, reason)
  if job.protection == $Protection.UNDOS and job.phase == 'gather' then
    job.cancelling, job.awaited, job.watching, job.deadline = reason, nil, nil, nil
    life.proceed(job)
  elseif job.protection == $Protection.ATTEMPT and is_mid_attempt(job) then
    job.cancelling = reason
    jobs.touch(job)
  else
    life.finish(job, 'cancelled', reason)
  end
end

-- Move the open attempt, if there is one, to the job's history.
function life.archive(job, ending, error)
  if not job.started_at then return end
  local history = cjson.decode(documents.get(job, 'history') or '[]')
  history[#history + 1] = {
    job.attempts, job.worker or cjson.null, call.exact(job.started_at),
    call.exact(job.finished_at or now), ending, error or cjson.null,
  }
  if #history > $MAX_HISTORY then table.remove(history, 1) end
  documents.set(job, 'history', cjson.encode(history))
  job.started_at = nil
end

function life.revive(job, restart)
  local ending = job.reason == $Reason.CRASHED and 'crashed' or job.state
  life.archive(job, ending, job.started_at and documents.get(job, 'error'))
  if job.expansion_id then job.phase = restart and 'run' or 'resume' end
  local afresh = job.phase == 'prepare' and job.token > 0
  if afresh then require('named').remove_owned(job) end
  job.run_at = (job.started or afresh) and now or math.max(job.run_at, now)
  job.attempts, job.crashes, job.suspicion = 0, nil, nil
  job.started, job.closing, job.timed_out = false, nil, nil
  job.finished_at, job.reason, job.cancelling = nil, nil, nil
  life.move(job, 'waiting')
  for _, kind in ipairs({'result', 'error', 'failures_by_policy', 'progress'}) do
    documents.set(job, kind, nil)
  end
  events.record('enqueued', job, $Reason.REDRIVEN)
end

return life
