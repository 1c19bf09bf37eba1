#!lua flags=allow-oom
-- Put a copy's ticket in place of the format, unless the store is in use. `wipe` then empties it.
-- In:  ticket, volatile?
-- Out: whether it did

local keys = require('keys')
local args = require('call').args

require('durability').check(args)
local has_contents = redis.call(
  'EXISTS', keys.jobs, keys.backlog, keys.kinds, keys.workers, keys.queues, keys.limits
) > 0
if has_contents and redis.call('HGET', keys.meta, 'version') == '$FORMAT' then return 'false' end
redis.call('DEL', keys.meta)
redis.call('HSET', keys.meta, 'version', args.ticket)
return 'true'
