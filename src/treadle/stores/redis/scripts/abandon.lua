#!lua flags=allow-oom
-- Drop a stage, unless it has been published.
-- In:  stage
-- Out: null

require('stages').abandon(require('call').args.stage)
return 'null'
