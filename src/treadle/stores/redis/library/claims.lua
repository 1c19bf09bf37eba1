-- Starting the jobs that were chosen for a worker.

local call = require('call')
local documents = require('documents')
local events = require('events')
local keys = require('keys')
local life = require('lifecycle')
local states = require('states')
local writes = require('writes')

local claims = {}

local CARRIED = {'payload', 'plan'}
local null, root = cjson.null, call.args.scope.root

local function start(job, worker)
  if root then life.withdraw(job) end
  life.move(job, 'running')
  job.claimed, job.worker, job.token = true, worker, job.token + 1
  job.reason, job.deadline = nil, nil
  writes.increment(keys.busy, job.queue, 1)
  if states.ATTEMPT_PHASES[job.phase] then
    job.attempts, job.started_at = job.attempts + 1, call.now
    events.record('started', job)
  else
    job.non_starts = (job.non_starts or 0) + 1
  end
end

-- Claim up to `free` jobs. Returns them, and whether asking again at once might give more.
function claims.take(worker, free, most_bytes)
  if redis.call('EXISTS', keys.nonempty) == 0 and not root then return {}, false end
  local choices = require('choices')
  local taken, count, bytes, claimed = {}, 0, 0, keys.claims(worker)
  choices.begin(free)
  while count < free and bytes < most_bytes do
    local job = choices.take()
    if not job then break end
    start(job, worker)
    writes.put('SADD', claimed, job.id)
    count = count + 1
    taken[count] = job
    if job.bulk then bytes = bytes + documents.weigh(job, CARRIED) end
  end
  choices.finish()
  return taken, count < free and (bytes >= most_bytes or choices.effort_left <= 0)
end

-- The fields of the jobs' `Claim`s, as a column for each: a list, or else the one value that they
-- all have. The payloads are given apart, so that they need not be escaped as JSON.
function claims.describe(taken)
  local count = #taken
  if count == 0 then return {}, {} end

  local function each(get)
    local values = {}
    for i = 1, count do values[i] = get(taken[i], i) end
    return values
  end

  local function column(field, default)
    local first = taken[1][field]
    for i = 2, count do
      if taken[i][field] ~= first then
        return each(function(job) return job[field] or default end)
      end
    end
    return first or default
  end

  local ids, all_plain = {}, true
  for i = 1, count do ids[i], all_plain = taken[i].id, all_plain and taken[i].is_plain end

  local function rare(field, default)
    if all_plain then return default end
    return column(field, default)
  end

  local tokens, phases, times = column('token'), column('phase'), column('run_at')

  local function texts(kind)
    local found = documents.fetch(kind, ids)
    return found[1] == nil and null or each(function(_, i) return found[i] or null end)
  end

  local function due(job) return call.exact(job.run_at) end
  local function plan(job) return job.phase == 'gather' and documents.get(job, 'plan') or null end
  local function execution(job) return job.token - (job.non_starts or 0) end

  return {
    ids, tokens, column('name'), column('kind'), phases, column('queue'), column('priority'),
    column('attempts'), rare('crashes', 0), rare('suspicion', 0),
    type(times) == 'table' and each(due) or call.exact(times), null, texts('options'),
    tokens == 1 and null or texts('failures_by_policy'), tokens == 1 and null or texts('logs'),
    rare('parent', null), rare('root', null), phases == 'run' and null or each(plan),
    rare('closing', false), rare('timed_out', false), rare('expansion_id', null),
    rare('non_starts', 0) == 0 and tokens or each(execution), rare('output_size', 0),
    rare('cancelling', null),
  }, call.spread('HMGET', keys.documents('payload'), ids)
end

return claims
