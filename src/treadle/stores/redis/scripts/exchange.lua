#!lua flags=allow-oom
-- Save a worker's updates, settle its outcomes, fire timers, and claim.
-- In:  worker, request (digits that rise with each call), free, outcomes, updates, active?, and
--      scope (the fields of `Scope`; with a `names_id`, its names are kept, and may be left out)
-- Out: a change, of {claims, revoked, wake_in, deferred, lacks_names}, with the claims' payloads
--      before its events. It is `deferred` if it began a backlog. Then it claims nothing, as the
--      jobs would lie idle while the caller finishes the backlog. It also claims nothing if it
--      `lacks_names`: the scope left its names out, and none are kept under its `names_id`.

local call = require('call')
local claims = require('claims')
local jobs = require('jobs')
local events = require('events')
local keys = require('keys')
local sweeps = require('sweeps')
local timers = require('timers')
local transaction = require('transaction')

local args, worker = call.args, call.args.worker

local function reply(value, taken, begun, recorded)
  local payloads
  value.claims, payloads = claims.describe(taken)
  return {cjson.encode({value, begun}), payloads, unpack(recorded)}
end

-- A repeat of the last call gets that call's reply again, without any claims revoked since.
local last = redis.call('HGET', keys.replies, worker)
if last and last:sub(1, #args.request) == args.request then
  local value, ids, begun, first, count = cmsgpack.unpack(last:sub(#args.request + 1))
  local taken, recorded = {}, {}
  for _, job in ipairs(jobs.get_all(ids)) do
    if job.state == 'running' and job.worker == worker then taken[#taken + 1] = job end
  end
  for i, batch in ipairs(first and events.read(first, count) or {}) do
    recorded[i] = batch.events
  end
  return reply(value, taken, begun, recorded)
end

-- A call may arrive after the worker has given up on it. Its `active` lacks later claims, so that
-- is ignored, and the call claims nothing.
local late = last and last:sub(1, #args.request) > args.request
if late then args.active, args.free = nil, 0 end

if args.updates[1] or args.outcomes[1] then -- Loading it would delay an idle worker's next job.
  local outcomes = require('outcomes')
  outcomes.save_updates(worker, args.updates)
  outcomes.settle(worker, args.outcomes)
end
if args.active then
  transaction.sync()
  require('workers').release_strays(worker, args.active)
end
transaction.sync()
timers.fire()
local revoked = args.active and require('workers').revoked(worker, args.active) or {}
transaction.sync()

local registered, deferred = redis.call('ZSCORE', keys.leases, worker), #sweeps.begun > 0
local taken, more = {}, false
local lacks_names = registered and args.scope.names_id and not late
  and not require('workers').keep_names(worker, args.scope.names_id, args.scope.names)
if registered and args.free > 0 and not (deferred or lacks_names) then
  taken, more = claims.take(worker, args.free, $CLAIM_BYTES)
end
local recorded, first = transaction.commit()

local wake_in = more and 0 or timers.wake_in()
local value = {
  revoked = revoked, wake_in = wake_in and call.exact(wake_in),
  deferred = deferred, lacks_names = lacks_names or false,
}
if registered and not late and (taken[1] or recorded[1]) then
  local ids = {}
  for i = 1, #taken do ids[i] = taken[i].id end
  local packed = cmsgpack.pack(value, ids, sweeps.begun, first, #recorded)
  redis.call('HSET', keys.replies, worker, args.request .. packed)
end
return reply(value, taken, sweeps.begun, recorded)
