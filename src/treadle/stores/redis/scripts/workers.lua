#!lua flags=no-writes
-- In:  nothing
-- Out: the `WorkerRecord`s, in no order

return '[' .. table.concat(redis.call('HVALS', require('keys').workers), ',') .. ']'
