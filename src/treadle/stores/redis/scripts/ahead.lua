#!lua flags=no-writes
-- In:  id
-- Out: how many queued, ungated and unreserved jobs of its queue precede it

local keys = require('keys')

local job, count = require('jobs').get(require('call').args.id), 0
for _, subqueue in ipairs(job and redis.call('HKEYS', keys.front_of.ungated) or {}) do
  local queue, _, reserved_for = unpack(cjson.decode(subqueue))
  if queue == job.queue and not reserved_for then
    local member = require('rows').in_ready_set(job)
    count = count + redis.call('ZLEXCOUNT', keys.ready(subqueue), '-', '(' .. member)
  end
end
return cjson.encode(count)
