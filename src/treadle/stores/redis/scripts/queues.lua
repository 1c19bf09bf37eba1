#!lua flags=no-writes
-- In:  nothing
-- Out: {name, paused?, concurrency?} for each queue that has been set, in no order

return '[' .. table.concat(redis.call('HVALS', require('keys').queues), ',') .. ']'
