#!lua flags=no-writes
-- In:  nothing
-- Out: a `Count` for each group, so up to two for one queue, name and state

local counts = {}
for i, group in ipairs(require('groups').matching({})) do
  counts[i] = {group.queue, group.name, group.state, redis.call('ZCARD', group.key)}
end
return cjson.encode(counts)
