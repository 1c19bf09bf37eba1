#!lua flags=allow-oom
-- Delete those of some jobs that may go, with their descendants.
-- In:  ids
-- Out: a change, of how many went

local cleanup = require('cleanup')

local count = 0
for _, job in ipairs(require('jobs').get_all(require('call').args.ids)) do
  if cleanup.delete(job) then count = count + 1 end
end
return require('transaction').reply(count)
