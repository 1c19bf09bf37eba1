-- What workers report.

local call = require('call')
local documents = require('documents')
local jobs = require('jobs')
local events = require('events')
local keys = require('keys')
local life = require('lifecycle')
local states = require('states')
local writes = require('writes')

local outcomes = {}

local now, given = call.now, call.given

local function claimed(worker, id, token)
  local job = jobs.get(id)
  return job and job.claimed and job.token == token and job.worker == worker and job
end

local verdicts = {}

function verdicts.succeeded(job, verdict, outcome)
  local reason = given(outcome[$ClaimOutcome.reason])
  local result = call.document(outcome[$ClaimOutcome.result])
  if result then documents.set(job, 'result', result) end
  if job.parent and given(outcome[$ClaimOutcome.payload]) then
    documents.set(job, 'payload', call.document(outcome[$ClaimOutcome.payload]))
  end
  if job.token > 1 then documents.set(job, 'error', nil) end
  life.finish(job, verdict, reason, given(outcome[$ClaimOutcome.error]))
  if job.ends_run and verdict == 'succeeded' then
    require('runs').end_early(jobs.get(job.parent))
  end
end
for state in pairs(states.FINISHED) do verdicts[state] = verdicts.succeeded end

function verdicts.prepared(job, _, outcome)
  job.phase, job.gates = 'run', outcome[$ClaimOutcome.gates][1] and outcome[$ClaimOutcome.gates]
  documents.set(job, 'payload', call.document(outcome[$ClaimOutcome.payload]))
  life.make_due(job, now + outcome[$ClaimOutcome.delay])
end

function verdicts.retry(job, verdict, outcome)
  local error = given(outcome[$ClaimOutcome.error])
  events.record('retrying', job, nil, error)
  life.archive(job, verdict, error)
  documents.set(job, 'error', error)
  documents.set(job, 'failures_by_policy', given(outcome[$ClaimOutcome.failures_by_policy]))
  job.phase, job.timed_out, job.run_at = 'run', nil, now + outcome[$ClaimOutcome.delay]
  job.cancelling = nil
  life.proceed(job)
end

function verdicts.expanded(job, verdict, outcome)
  local expansion = given(outcome[$ClaimOutcome.expansion])
  local timeout = given(outcome[$ClaimOutcome.timeout])
  local delay = verdict == 'extended' and outcome[$ClaimOutcome.delay] or 0
  job.phase, job.started_at = 'gather', job.started_at or now
  job.deadline = timeout and job.started_at + timeout
  job.recheck = delay > 0 and now + delay < (job.deadline or math.huge)
  if job.recheck then job.deadline = now + delay end
  life.move(job, 'waiting')
  local runs = require('runs')
  if not expansion then return runs.resume(job) end
  if verdict == 'expanded' then runs.discard_steps(job) end
  local reason = given(outcome[$ClaimOutcome.reason])
  if reason then runs.close_below(job, reason) end
  runs.extend(job, expansion)
  if verdict == 'extended' then runs.wake_if_due(job) end
  if delay == 0 and job.state == 'waiting' then life.proceed(job) end
end
verdicts.resumed, verdicts.extended = verdicts.expanded, verdicts.expanded

local function hand_back(job, verdict, delay)
  if states.ATTEMPT_PHASES[job.phase] then
    life.archive(job, verdict)
    job.attempts = job.attempts - 1
    job.run_at = math.min(job.run_at, now) -- It was due, even if the clock has since stepped back.
  end
  if delay then job.run_at = job.woken == job.token and now or now + delay end
  -- A run may have been woken, and has yet to see why.
  if job.phase == 'gather' and not job.timed_out then life.queue(job) else life.proceed(job) end
end

function verdicts.released(job, verdict)
  events.record(verdict, job)
  hand_back(job, verdict)
end

function verdicts.unstarted(job, _, outcome)
  local delay = outcome and outcome[$ClaimOutcome.delay] or 0
  events.record('released', job)
  if states.ATTEMPT_PHASES[job.phase] then job.non_starts = (job.non_starts or 0) + 1 end
  hand_back(job, 'released', delay > 0 and delay)
  if not job.started then life.make_due(job, job.run_at) end
end

function verdicts.snoozed(job, verdict, outcome)
  events.record(verdict, job)
  hand_back(job, verdict, outcome[$ClaimOutcome.delay])
end

function verdicts.crashed(job, verdict)
  job.crashes = (job.crashes or 0) + 1
  if job.crashes >= $MAX_CRASHES then return life.finish(job, 'failed', $Reason.CRASHED) end
  events.record('retrying', job, $Reason.CRASHED)
  hand_back(job, verdict)
end

function verdicts.suspected(job)
  job.suspicion = (job.suspicion or 0) + 1
  events.record('retrying', job, $Reason.CRASHED)
  hand_back(job, 'crashed')
end

local HANDED_BACK = {released = true, unstarted = true, crashed = true, suspected = true}

local function allowed_while_closing(job, verdict, outcome)
  local starts_no_work = verdict == 'extended' and outcome[$ClaimOutcome.expansion].only_undos
  return states.FINISHED[verdict]
    or job.phase == 'gather' and (HANDED_BACK[verdict] or starts_no_work)
end

local limited = {} -- queue -> whether it has a concurrency

local function is_limited(queue)
  if limited[queue] == nil then
    limited[queue] = cjson.decode(redis.call('HGET', keys.queues, queue) or '{}').concurrency ~= nil
  end
  return limited[queue]
end

local function end_claim(job, claims)
  writes.put('SREM', claims, job.id)
  writes.increment(keys.busy, job.queue, -1)
  if is_limited(job.queue) then events.wake_workers = true end
end

local function settle(job, claims, verdict, outcome)
  if job.root then require('runs').catch_up(job) end
  job.claimed = false
  jobs.touch(job)
  end_claim(job, claims)
  local feedback = outcome and job.gates and given(outcome[$ClaimOutcome.feedback])
  if feedback and job.state == 'running' then require('limits').take_feedback(job, feedback) end
  if job.state ~= 'running' then
    life.proceed(job)
  elseif job.closing and not allowed_while_closing(job, verdict, outcome) then
    life.finish(job, 'skipped', $Reason.RUN_ENDED)
  elseif job.cancelling and job.phase == 'run' and (verdict == 'retry' or verdict == 'snoozed') then
    life.finish(job, 'cancelled', job.cancelling)
  else
    if states.ATTEMPT_PHASES[job.phase] and verdict ~= 'unstarted' then job.started = true end
    if not (states.FINISHED[verdict] or HANDED_BACK[verdict]) then
      job.crashes, job.suspicion = nil, nil
    end
    verdicts[verdict](job, verdict, outcome)
  end
end

function outcomes.settle(worker, reported)
  local claims, succeed_if_plain = keys.claims(worker), require('plain').succeed
  jobs.load_for(reported)
  for i = 1, #reported do
    local outcome = reported[i]
    local expansion = given(outcome[$ClaimOutcome.expansion])
    if expansion and claimed(worker, outcome[$ClaimOutcome.id], outcome[$ClaimOutcome.token]) then
      require('stages').check(expansion.steps)
    end
  end
  for i = 1, #reported do
    local outcome = reported[i]
    local job = succeed_if_plain(worker, outcome)
    if job then
      end_claim(job, claims)
    else
      job = claimed(worker, outcome[$ClaimOutcome.id], outcome[$ClaimOutcome.token])
      if job then settle(job, claims, outcome[$ClaimOutcome.verdict], outcome) end
    end
  end
end

function outcomes.save_updates(worker, updates)
  jobs.load_for(updates)
  for _, update in ipairs(updates) do
    local job = claimed(worker, update[$ProgressUpdate.id], update[$ProgressUpdate.token])
    local progress, logs = update[$ProgressUpdate.progress], update[$ProgressUpdate.logs]
    if job then
      if given(progress) then documents.set(job, 'progress', progress) end
      if given(logs) then documents.set(job, 'logs', logs) end
      for _, event in ipairs(update[$ProgressUpdate.events]) do
        events.record(event[1], job, nil, event[2])
      end
      local body = given(update[$ProgressUpdate.output])
      if body then require('output').append(job, body, update[$ProgressUpdate.output_size]) end
    end
  end
end

outcomes.claimed, outcomes.settle_one = claimed, settle

return outcomes
