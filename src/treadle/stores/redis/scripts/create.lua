#!lua flags=allow-oom
-- Create the namespace, unless it exists.
-- In:  version
-- Out: its version

local meta = require('keys').meta

redis.call('HSETNX', meta, 'version', require('call').args.version)
return redis.call('HGET', meta, 'version')
