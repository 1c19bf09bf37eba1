-- What jobs emit.

local events = require('events')
local jobs = require('jobs')
local keys = require('keys')

local output = {}

function output.append(job, body, size)
  if size <= (job.output_size or 0) then return end
  job.output_size = size
  jobs.touch(job)
  local rows = keys.output(job.root or job.id)
  local position = redis.call('HLEN', rows) + 1
  redis.call('HSET', rows, position, cmsgpack.pack(job.id, body, job.step))
  if job.root then redis.call('ZADD', keys.emitted(job.id), position, position) end
  table.insert(events.hints, (job.root or job.id) .. $OUTPUT_MARK)
end

-- A step's rows stay in its root's list until the root is deleted.
function output.delete(job)
  redis.call('UNLINK', job.root and keys.emitted(job.id) or keys.output(job.id))
end

return output
