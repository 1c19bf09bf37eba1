-- Which subqueues a worker may take jobs from, and how many more their queues and caps allow.

local call = require('call')
local keys = require('keys')

local asked = call.args.scope
local scope = {root = asked.root, order = asked.order}

local names = asked.names and call.set_of(asked.names)
local queues = asked.queues and call.set_of(asked.queues)
local rooms, caps, served = {}, {}, {}

for _, cap in ipairs(asked.caps) do
  local shared = {left = cap[$Cap.most]}
  for _, name in ipairs(cap[$Cap.names]) do caps[name] = shared end
end

-- Those of these queues that the worker serves.
function scope.served_among(listed)
  if not queues then return listed end
  local found = {}
  for _, queue in ipairs(listed) do found[#found + 1] = queues[queue] and queue end
  return found
end

local function room_in(queue)
  if queues and not queues[queue] then return 0 end
  local stored = redis.call('HGET', keys.queues, queue)
  local settings = stored and cjson.decode(stored) or {}
  if settings.paused then return 0 end
  if not settings.concurrency then return math.huge end
  return settings.concurrency - (redis.call('HGET', keys.busy, queue) or 0)
end

-- A table whose `left` is how many more claims the queue allows.
function scope.room(queue)
  rooms[queue] = rooms[queue] or {left = room_in(queue)}
  return rooms[queue]
end

local kept_names = keys.names(call.args.worker)

local function has_name(name)
  if names then return names[name] end
  return redis.call('SISMEMBER', kept_names, name) == 1
end

local function may_take(reserved_for)
  return not reserved_for or reserved_for == call.args.worker
    or not redis.call('ZSCORE', keys.leases, reserved_for)
end

local NO_CAP = {left = math.huge}

-- The subqueue's {queue, room, cap}, if the worker may take another job from it. Whoever takes one
-- lowers what is `left` of both the room and the cap.
function scope.allowance(subqueue)
  local found = served[subqueue]
  if found == nil then
    local queue, name, reserved_for = unpack(cjson.decode(subqueue))
    found = has_name(name) and may_take(reserved_for)
      and {queue = queue, room = scope.room(queue), cap = caps[name] or NO_CAP} or false
    served[subqueue] = found
  end
  return found and found.room.left > 0 and found.cap.left > 0 and found
end

return scope
