#!lua flags=allow-oom
-- As `stage_jobs`, for an expansion: part of an outcome, which is never refused for memory.
-- In:  stage, number, and the chunk as ARGV[4]
-- Out: null

local args = require('call').args

require('stages').upload(args.stage, args.number, ARGV[4])
return 'null'
