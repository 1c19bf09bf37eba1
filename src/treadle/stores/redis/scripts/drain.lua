#!lua flags=allow-oom
-- Make `scheduled` jobs due now.
-- In:  name?, queue?, limit
-- Out: a change, of their ids

local call = require('call')
local jobs = require('jobs')
local life = require('lifecycle')
local args = call.args

local _, ids = require('groups').page({
  states = {'scheduled'}, names = args.name and {args.name}, queues = args.queue and {args.queue},
  oldest_first = true, limit = args.limit,
})
for _, job in ipairs(jobs.get_all(ids)) do life.make_due(job, math.min(job.run_at, call.now)) end
return require('transaction').reply(ids)
