#!lua flags=allow-oom
-- Give back a slot from `acquire`, if it is still held.
-- In:  id, key, holder
-- Out: null

local gates = require('gates')
local jobs = require('jobs')
local args = require('call').args

local job = jobs.get(args.id)
local place = job and gates.find_slot(job, args.key, args.holder)
if place then
  gates.free_slot(job, place)
  jobs.touch(job)
  require('transaction').commit()
end
return 'null'
