-- The queues that have jobs, in the order in which a claim comes to them: by their highest
-- priority, and then by their *place* in the worker's order. Those that are not in it have place 0,
-- and go by name.

local call = require('call')
local keys = require('keys')
local scope = require('scope')

local turns = {}

local order, places = scope.order, {}
for place = 1, #order do places[order[place]] = place end
local back = #order

local names, at, priority = {}, 1, nil -- the queues of one priority, and the next of them
local upcoming

local function in_order(queues)
  if not queues[2] then return queues end
  local sorted, count, placed, first, last = {}, 0, {}, back, 0
  for i = 1, #queues do
    local place = places[queues[i]]
    if place then
      placed[place] = true
      if place < first then first = place end
      if place > last then last = place end
    else
      count = count + 1
      sorted[count] = queues[i]
    end
  end
  for place = first, last do
    if placed[place] then
      count = count + 1
      sorted[count] = order[place]
    end
  end
  return sorted
end

local function read_next_priority()
  local from = priority and '(' .. call.exact(-priority) or '-inf'
  local score = redis.call(
    'ZRANGEBYSCORE', keys.nonempty, from, '+inf', 'WITHSCORES', 'LIMIT', '0', '1'
  )[2]
  priority, at = score and -score, 1
  local queues = score and redis.call('ZRANGEBYSCORE', keys.nonempty, score, score)
  names = queues and in_order(scope.served_among(queues))
end

function turns.place_of(queue)
  return places[queue] or 0
end

-- A place behind all others, for a queue that has just had its turn.
function turns.last_place()
  back = back + 1
  return back
end

-- The {name, place, priority} of the next queue, and how many of that priority are `left`.
function turns.peek()
  if not upcoming then
    while names and not names[at] do read_next_priority() end
    upcoming = names and {
      name = names[at], place = turns.place_of(names[at]), priority = priority,
      left = #names - at + 1,
    }
  end
  return upcoming
end

function turns.skip()
  upcoming, at = nil, at + 1
end

return turns
