#!lua flags=allow-oom
-- As `stage_jobs`, for an expansion. It is part of an outcome, which must not be refused for memory.
-- In:  stage, number, and the chunk as ARGV[3]
-- Out: null

local args = require('call').args

require('stages').upload(args.stage, args.number, ARGV[3])
return 'null'
