-- Storing the commonest outcome: the success of a *plain* job, which has no rare field in its row,
-- on its first claim. It changes no other job, so it is written straight to the job's keys. Making
-- a table for each job, and then working out what has changed, is slower.

local call = require('call')
local documents = require('documents')
local events = require('events')
local jobs = require('jobs')
local keys = require('keys')
local rows = require('rows')
local writes = require('writes')

local plain = {}

local put, given, NOW = writes.put, call.given, call.exact(call.now)
local RUNNING, SUCCEEDED = keys.in_state('running'), keys.in_state('succeeded')
local FINISHED, RESULTS = keys.finished('succeeded'), keys.documents('result')

-- Nothing holds on to the job, so one table serves for all.
local job = rows.blank(call.now)
job.state, job.started, job.finished_at, job.is_plain = 'succeeded', true, call.now, true

local function is_bare_success(outcome)
  local result = outcome[$ClaimOutcome.result]
  return outcome[$ClaimOutcome.verdict] == 'succeeded' and outcome[$ClaimOutcome.token] == 1
    and type(result) == 'string' and #result <= documents.LARGE
    and not (given(outcome[$ClaimOutcome.error]) or given(outcome[$ClaimOutcome.reason]))
end

-- Returns the job, whose claim the caller must end, or nothing if the outcome is of another kind.
function plain.succeed(worker, outcome)
  local id = outcome[$ClaimOutcome.id]
  local row = is_bare_success(outcome) and jobs.untouched_row(id)
  if not (row and rows.read_running(job, id, row)) then return end
  if job.token ~= 1 or job.worker ~= worker then return end
  local member = rows.in_state(job)
  jobs.replace_row(id, rows.pack(job))
  put('HSET', RESULTS, id, outcome[$ClaimOutcome.result])
  put('ZREM', RUNNING, member)
  put('ZADD', SUCCEEDED, '0', member)
  put('ZADD', FINISHED, NOW, id)
  events.record_end(job)
  return job
end

return plain
