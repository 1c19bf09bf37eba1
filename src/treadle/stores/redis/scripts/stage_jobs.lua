#!lua
-- Upload one chunk of a long list of jobs.
-- In:  stage, number, volatile?, and as attachments the chunk and its large payloads
-- Out: null

local args = require('call').args

require('durability').check(args)
require('stages').upload(args.stage, args.number)
return 'null'
