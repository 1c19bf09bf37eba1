-- The subqueue that a job is in: its `id`, and the key of its ungated ready set.

local keys = require('keys')

local subqueues = {}

local known = {} -- queue -> name, and any worker that it is reserved for -> subqueue

function subqueues.of(job)
  local by_name = known[job.queue]
  if not by_name then
    by_name = {}
    known[job.queue] = by_name
  end
  local place = job.reserved_for and job.name .. '\0' .. job.reserved_for or job.name
  local subqueue = by_name[place]
  if not subqueue then
    local id = cjson.encode({job.queue, job.name, job.reserved_for})
    subqueue = {id = id, ready_key = keys.ready(id)}
    by_name[place] = subqueue
  end
  return subqueue
end

return subqueues
