#!lua flags=allow-oom
-- Look at a batch of the oldest top-level jobs in a finished state, and delete those that may go.
-- In:  state, age, spared (how many earlier looks had to leave), limit
-- Out: a change, of [how many went, how many were spared]

local call = require('call')
local cleanup = require('cleanup')
local args = call.args

local key = require('keys').finished(args.state)
local old_enough = redis.call('ZCOUNT', key, '-inf', call.now - args.age)
local last = math.min(old_enough, args.spared + call.batch) - 1
local ids = last >= args.spared and redis.call('ZRANGE', key, args.spared, last) or {}

local deleted, spared = 0, 0
for _, job in ipairs(require('jobs').get_all(ids)) do
  if deleted == args.limit then break end
  if cleanup.delete(job) then deleted = deleted + 1 else spared = spared + 1 end
end
return require('transaction').reply({deleted, spared})
