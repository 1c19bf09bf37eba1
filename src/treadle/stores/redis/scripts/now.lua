#!lua flags=no-writes
-- In:  nothing
-- Out: the time

local call = require('call')

return call.exact(call.now)
