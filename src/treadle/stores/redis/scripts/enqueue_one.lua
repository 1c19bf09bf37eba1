#!lua
-- Insert one ordinary job. Loading the rest of the library would cost more than the insert does.
-- In:  job, volatile?
-- Out: null

local args = require('call').args

require('durability').check(args)
if redis.call('HEXISTS', require('keys').jobs, args.job[$NewJob.id]) == 0 then
  require('ordinary').insert(args.job)
  require('fronts').save()
  require('events').save()
  require('writes').flush()
end
return 'null'
