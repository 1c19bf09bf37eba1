#!lua flags=allow-oom
-- Make delayed jobs due now, and queue runs that wait for their steps.
-- In:  ids
-- Out: a change, of null

local runs = require('runs')

for _, job in ipairs(require('jobs').get_all(require('call').args.ids)) do
  runs.catch_up(job)
  runs.wake(job)
end
return require('transaction').reply()
