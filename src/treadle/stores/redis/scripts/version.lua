#!lua flags=no-writes
-- In:  nothing
-- Out: the stored version of the schema, or null if there is none

return redis.call('HGET', require('keys').meta, 'version') or 'null'
