-- The claims of a worker as a whole: checking them against its own list, and giving them up.

local jobs = require('jobs')
local keys = require('keys')
local outcomes = require('outcomes')
local writes = require('writes')

local workers = {}

local claimed, settle = outcomes.claimed, outcomes.settle_one

local function claims_of(worker)
  local claims = jobs.get_all(redis.call('SMEMBERS', keys.claims(worker)))
  table.sort(claims, function(a, b) return a.seq < b.seq end)
  return claims
end

-- Take back the claims that never reached the worker.
function workers.release_strays(worker, active)
  local claims, known = claims_of(worker), {}
  for _, claim in ipairs(active) do
    local job = claimed(worker, claim[1], claim[2])
    if job then known[job] = true end
  end
  for _, job in ipairs(claims) do
    if job.claimed and not known[job] then settle(job, keys.claims(worker), 'unstarted') end
  end
end

-- Those of the worker's claims whose outcome is no longer wanted.
function workers.revoked(worker, active)
  local revoked = {}
  for _, claim in ipairs(active) do
    local job = claimed(worker, claim[1], claim[2])
    if job and job.root then require('runs').catch_up(job) end
    if not (job and job.state == 'running') then revoked[#revoked + 1] = claim end
  end
  return revoked
end

-- Keep a worker's job names under an id, if they are given. Returns whether those of that id are
-- kept. The id is in the set too, after a NUL, which no name has.
function workers.keep_names(worker, id, names)
  local key = keys.names(worker)
  if not names then return redis.call('SISMEMBER', key, '\0' .. id) == 1 end
  redis.call('UNLINK', key)
  require('call').spread('SADD', key, names)
  redis.call('SADD', key, '\0' .. id)
  return true
end

function workers.retire(worker, crashed)
  local unexpected = crashed and redis.call('SISMEMBER', keys.stopping, worker) == 0
  local verdict = unexpected and 'suspected' or 'released'
  for _, job in ipairs(claims_of(worker)) do settle(job, keys.claims(worker), verdict) end
  writes.put('ZREM', keys.leases, worker)
  writes.put('SREM', keys.stopping, worker)
  writes.put('HDEL', keys.workers, worker)
  writes.put('HDEL', keys.replies, worker)
  redis.call('UNLINK', keys.names(worker))
end

return workers
