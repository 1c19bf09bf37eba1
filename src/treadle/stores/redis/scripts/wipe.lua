#!lua flags=allow-oom
-- Drop some of the keys of a store that a copy has begun on.
-- In:  cursor (of SCAN)
-- Out: the next cursor

local call = require('call')

local cursor, found = unpack(
  redis.call('SCAN', call.args.cursor, 'MATCH', require('keys').all, 'COUNT', call.batch)
)
for _, key in ipairs(found) do redis.call('UNLINK', key) end
return cjson.encode(cursor)
