#!lua flags=allow-oom
-- As `stage_jobs`, for an expansion: part of an outcome, which is never refused for memory.
-- In:  stage, number, and the chunk as an attachment
-- Out: null

local args = require('call').args

require('stages').upload(args.stage, args.number)
return 'null'
