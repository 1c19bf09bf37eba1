-- What jobs emit.

local events = require('events')
local jobs = require('jobs')
local keys = require('keys')

local output = {}

function output.put(root, position, id, step, body, of_existing_step)
  redis.call('HSET', keys.output(root), position, cmsgpack.pack(id, body, step))
  if of_existing_step then redis.call('ZADD', keys.emitted(id), position, position) end
end

function output.append(job, body, size)
  if size <= (job.output_size or 0) then return end
  job.output_size = size
  jobs.touch(job)
  local root = job.root or job.id
  output.put(root, redis.call('HLEN', keys.output(root)) + 1, job.id, job.step, body, job.root)
  table.insert(events.hints, root .. $OUTPUT_MARK)
end

-- A step's rows stay in its root's list until the root is deleted.
function output.delete(job)
  redis.call('UNLINK', job.root and keys.emitted(job.id) or keys.output(job.id))
end

return output
