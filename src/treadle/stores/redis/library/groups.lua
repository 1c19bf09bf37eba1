-- Reading the index of jobs by state. In each state's sorted set, the jobs of a *group* are
-- together, in order of arrival: those of one queue and name, with steps kept apart.

local call = require('call')
local keys = require('keys')
local states = require('states')

local groups = {}

local GROUP, SEQ, SEQ_SIZE = 'sss', '>I6', 6 -- as `rows.in_state` packs them
local LAST_SEQ = 2 ^ 48 - 1

-- The groups that match a filter, which may have `states`, `queues`, `names` and `top_level`.
function groups.matching(filter)
  local queues, found = filter.queues and call.set_of(filter.queues), {}
  local names = filter.names and call.set_of(filter.names)
  for state in pairs(filter.states and call.set_of(filter.states) or states.LETTERS) do
    local key, from = keys.in_state(state), '-'
    while true do
      local member = redis.call('ZRANGEBYLEX', key, from, '+', 'LIMIT', '0', '1')[1]
      if not member then break end
      local queue, name, level, rest = struct.unpack(GROUP, member)
      from = '[' .. member:sub(1, rest - 2) .. '\1'
      if queues and not queues[queue] then
        from = '[' .. queue .. '\1'
      elseif (not names or names[name]) and (level == 'j' or not filter.top_level) then
        found[#found + 1] = {
          key = key, prefix = member:sub(1, rest - 1), past = from,
          state = state, queue = queue, name = name,
        }
      end
    end
  end
  return found
end

-- The bounds of a group's jobs whose seqs are at least `low` and below `high`.
local function range(group, low, high)
  local prefix = group.prefix
  return '[' .. prefix .. struct.pack(SEQ, low), '(' .. prefix .. struct.pack(SEQ, high)
end

function groups.size(group)
  return redis.call('ZLEXCOUNT', group.key, '[' .. group.prefix, group.past)
end

-- The seqs and the ids of a page of jobs in order of arrival: the merge of the groups that match.
-- Besides a filter, `query` has `oldest_first` and `limit`, and may have the seqs to start `after`
-- and to `stop` at, as text.
function groups.page(query)
  local after, stop, limit = tonumber(query.after), tonumber(query.stop), query.limit
  local command, sign, low, high = 'ZREVRANGEBYLEX', -1, stop or 0, after or LAST_SEQ
  if query.oldest_first then
    command, sign = 'ZRANGEBYLEX', 1
    low, high = after and after + 1 or 0, stop and stop + 1 or LAST_SEQ
  end

  local order, ids = {}, {}
  for _, group in ipairs(groups.matching(query)) do
    local from, to = range(group, low, high)
    if sign < 0 then from, to = to, from end
    local found, at = redis.call(command, group.key, from, to, 'LIMIT', 0, limit), #group.prefix + 1
    local seq
    for i = 1, #found do
      seq = struct.unpack(SEQ, found[i], at)
      order[#order + 1], ids[sign * seq] = sign * seq, found[i]:sub(at + SEQ_SIZE)
    end
    -- Once a group has filled the page, no later group need look past its end.
    if found[limit] then
      if sign < 0 then low = seq else high = seq end
    end
  end
  table.sort(order)
  local seqs, page = {}, {}
  for i = 1, math.min(limit, #order) do seqs[i], page[i] = sign * order[i], ids[order[i]] end
  return seqs, page
end

return groups
