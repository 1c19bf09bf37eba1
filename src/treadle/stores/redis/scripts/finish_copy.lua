#!lua flags=allow-oom
-- Give a store that a copy has filled its format back.
-- In:  counters (the fields of `Counters`)
-- Out: null

local call = require('call')
local keys = require('keys')
local counters = call.args.counters

-- Places in lines are numbered by the counter of turns.
local turn = math.max(counters.place, redis.call('HGET', keys.meta, 'turn') or 0)
redis.call('UNLINK', keys.blockers)
redis.call('HDEL', keys.meta, 'imported')
redis.call(
  'HSET', keys.meta, 'version', $FORMAT, 'seq', call.exact(counters.seq),
  'turn', call.exact(turn), 'position', call.exact(counters.position)
)
return 'null'
