#!lua flags=no-writes
-- In:  ids, largest?
-- Out: [how many of the ids were dealt with, the `Record`s of those that exist]. Upstreams and
--      history are JSON text, or null.

local call = require('call')

local exact, null = call.exact, cjson.null
local KINDS = {
  'upstreams', 'history', 'payload', 'options', 'plan', 'result', 'error', 'progress', 'logs',
}
local MAY_BE_LEFT_OUT = {payload = true, plan = true, result = true}
local largest = call.args.largest or math.huge

local function is_too_large(job, kind)
  return MAY_BE_LEFT_OUT[kind] and job.bulk and (job.bulk[kind] or 0) > largest
end

return require('pages').read(call.args.ids, KINDS, function(job, texts)
  for kind in pairs(MAY_BE_LEFT_OUT) do
    -- Only the sizes of large documents are known before they are read.
    local text = texts[kind]
    if is_too_large(job, kind) or (type(text) == 'string' and #text > largest) then
      texts[kind] = $LEFT_OUT
    end
  end
  local gates = {}
  for i, gate in ipairs(job.gates or {}) do
    gates[i] = {unpack(gate)}
    gates[i][$Gate.interval] = exact(gate[$Gate.interval])
  end
  return {
    job.id, job.name, job.kind, job.queue, job.priority, job.state, job.phase, job.reason or null,
    job.attempts, job.crashes or 0, job.suspicion or 0, job.worker or null, job.claimed,
    exact(job.enqueued_at), exact(job.run_at), exact(job.started_at), exact(job.finished_at),
    job.parent or null, job.root or null, job.step or null,
    job.optional or false, job.ends_run or false,
    job.expansion_id or null, job.size or 0, job.pending or 0,
    texts.upstreams, gates, texts.history, texts.payload, texts.options, texts.plan, texts.result,
    texts.error, texts.progress, texts.logs, job.reserved_for or null,
    job.protection or null, job.cancelling or null,
  }
end, is_too_large)
