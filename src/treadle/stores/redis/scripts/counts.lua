#!lua flags=no-writes
-- In:  nothing
-- Out: a `Count` for each group, so up to two for one queue, name and state

local groups, counts = require('groups'), {}
for i, group in ipairs(groups.matching({})) do
  counts[i] = {group.queue, group.name, group.state, groups.size(group)}
end
return cjson.encode(counts)
