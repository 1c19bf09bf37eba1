#!lua flags=no-writes
-- In:  ids
-- Out: [how many of the ids were dealt with, the `Ending`s of those that exist]

local call = require('call')

local null = cjson.null

return require('pages').read(call.args.ids, {'result', 'error'}, function(job, texts)
  return {
    job.id, job.name, job.kind, job.state, job.reason or null, job.step or null,
    job.optional or false, job.ends_run or false, call.exact(job.finished_at),
    texts.result, texts.error,
  }
end)
