#!lua
-- Upload one chunk of a long list of jobs.
-- In:  stage, number, and the chunk as ARGV[3]
-- Out: null

local args = require('call').args

require('stages').upload(args.stage, args.number, ARGV[3])
return 'null'
