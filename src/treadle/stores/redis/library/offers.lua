-- Choosing the next jobs for a worker. Each ready set in its scope *offers* its first job.
-- A queue has one heap for its ungated offers and one for its lanes, and the queues take turns.

local call = require('call')
local cursors = require('cursors')
local gates = require('gates')
local heap = require('heap')
local jobs = require('jobs')
local events = require('events')
local keys = require('keys')
local lanes = require('lanes')
local ready = require('ready')
local runs = require('runs')
local timers = require('timers')
local writes = require('writes')

local offers = {
  effort_left = 1000, -- how many more jobs and lanes it may clear out of the way
}

local scope = call.args.scope
local names, queues = call.set_of(scope.names), scope.queues and call.set_of(scope.queues)

local rivals = {}   -- queue -> its {name, place, ungated, gated}; under a root, all are ''
local places = {}   -- queue -> its place in the worker's order
local back = #(scope.order or {})
for place, queue in ipairs(scope.order or {}) do places[queue] = place end
local turn_size, turn
local queue_of = {} -- subqueue -> its queue, or false if it is out of scope
local room = {}     -- queue -> how many more claims it allows
local caps = {}     -- name -> {left}, shared by the names of one cap
local offered = {}  -- the lanes that have been in the heap
local shut = {}     -- the keys of the gates that were found shut

for _, cap in ipairs(scope.caps) do
  local shared = {left = cap[$Cap.most]}
  for _, name in ipairs(cap[$Cap.names]) do caps[name] = shared end
end

local function room_in(queue)
  local settings = cjson.decode(redis.call('HGET', keys.queues, queue) or '{}')
  if settings.paused then return 0 end
  if not settings.concurrency then return math.huge end
  return settings.concurrency - (redis.call('HGET', keys.busy, queue) or 0)
end

local function may_take(reserved_for)
  return not reserved_for or reserved_for == call.args.worker
    or not redis.call('ZSCORE', keys.leases, reserved_for)
end

local function in_scope(subqueue)
  if queue_of[subqueue] == nil then
    local queue, name, reserved_for = unpack(cjson.decode(subqueue))
    local served = names[name] and (not queues or queues[queue])
    queue_of[subqueue] = served and may_take(reserved_for) and queue or false
    if queue_of[subqueue] then room[queue] = room[queue] or room_in(queue) end
  end
  return queue_of[subqueue] and room[queue_of[subqueue]] > 0
end

local function heaps_of(subqueue)
  local name = scope.root and '' or queue_of[subqueue]
  rivals[name] = rivals[name] or {name = name, place = places[name] or 0, ungated = {}, gated = {}}
  return rivals[name]
end

local function spend_effort()
  offers.effort_left = offers.effort_left - 1
end

local function first_job(offer)
  local id = cursors.peek(offer.cursor)
  offer.job = id and jobs.get(id)
  return offer.job
end

-- Offers

-- Offer an ungated ready set, which has no `gate_set`, or one run's part of a lane. Such a part
-- says nothing of the rest of the lane, so its offer leaves the lane as it is.
local function offer_ready(subqueue, cursor, gate_set)
  local offer = {queue = queue_of[subqueue], cursor = cursor, gate_set = gate_set}
  local job = first_job(offer)
  if not job then return false end
  offer.priority, offer.turn, offer.seq = job.priority, gate_set and gate_set.turn or 0, job.seq
  heap.push(heaps_of(subqueue)[gate_set and 'gated' or 'ungated'], offer)
  return true
end

-- The lane's jobs, and the next lane of the cursor `behind`, are read only once it is first.
local function offer_lane(lane, priority, turn, seq, behind)
  offered[lane] = true
  heap.push(heaps_of(lane.subqueue).gated, {
    queue = queue_of[lane.subqueue], lane = lane, gate_set = lane.gate_set, behind = behind,
    priority = priority, turn = turn, seq = seq,
  })
end

local function offer_next_lane(cursor)
  local lane, priority, turn, seq = lanes.pop(cursor)
  if lane then offer_lane(lane, priority, turn, seq, cursor) end
  return lane ~= nil
end

local function offer_reopened(lane)
  if in_scope(lane.subqueue) and not offered[lane] then
    offer_lane(lane, lane.priority, lane.gate_set.turn, lane.seq)
  end
end

local function gather_from_subqueues(free)
  local subqueues = {}
  for _, subqueue in ipairs(redis.call('SMEMBERS', keys.nonempty)) do
    if in_scope(subqueue) then subqueues[#subqueues + 1] = subqueue end
  end
  local share = math.floor(free / #subqueues) + 1
  for _, subqueue in ipairs(subqueues) do
    local has_jobs = offer_ready(subqueue, ready.open(subqueue, '', share))
    local has_lanes = offer_next_lane(lanes.open_cursor(subqueue, share))
    if not (has_jobs or has_lanes) then writes.put('SREM', keys.nonempty, subqueue) end
  end
end

local function gather_from_tree(root)
  local function offer(subqueue, gate_set, cursor)
    offer_ready(subqueue, cursor, gate_set ~= '' and lanes.gate_set(gate_set) or nil)
  end
  local job = jobs.get(root)
  if job and job.state == 'queued' and in_scope(jobs.subqueue(job).id) then
    offer(jobs.subqueue(job).id, ready.gate_set(job), cursors.over({root}))
  end
  for _, subqueue in ipairs(cursors.branches(keys.tree(root), '', math.huge)) do
    if in_scope(subqueue) then
      for _, gate_set in ipairs(cursors.branches(keys.tree(root), subqueue .. '\0', 500)) do
        offer(subqueue, gate_set, ready.open(subqueue, gate_set, 2, root))
      end
    end
  end
end

function offers.gather(free)
  turn_size = math.ceil(free / $TURNS)
  if scope.root then gather_from_tree(scope.root) else gather_from_subqueues(free) end
end

-- Gates

-- The first of the job's gates that is shut.
local function find_shut(job)
  local first
  for _, gate in ipairs(job.gates) do
    if not gates.has_room(gate) then
      first, shut[gate[$Gate.key]] = first or gate[$Gate.key], true
    end
  end
  return first
end

-- The lane may have been opened for room that it has not used. The next in line gets the chance.
local function pass_room_on(lane)
  local gate_set = lane.gate_set
  gate_set.gate_keys = gate_set.gate_keys or cjson.decode(gate_set.id)
  for _, key in ipairs(gate_set.gate_keys) do
    if not shut[key] then lanes.reopen(key, offer_reopened) end
  end
end

-- Rank the first offer of a heap by the job now at its front, or withdraw it if there is none.
local function update(from)
  local offer = from[1]
  local job, lane = first_job(offer), offer.lane
  if job then
    offer.priority, offer.seq = job.priority, job.seq
    if offer.gate_set then offer.turn = offer.gate_set.turn end
    heap.sink(from)
  else
    heap.pop(from)
  end
  if lane then
    if job then lanes.rank_by(lane, job) else lanes.wait_on(lane, nil) end
    pass_room_on(lane)
  end
end

local function hold(from, job, key)
  local offer = from[1]
  heap.pop(from)
  if offer.lane then
    lanes.wait_on(offer.lane, key)
    events.record('limited', job, key)
    pass_room_on(offer.lane)
    spend_effort()
  else
    gates.change(key).awaited = true
  end
end

-- Choosing

-- The job of the first offer if it can start. Otherwise this deals with what is in the way.
local function examine(from)
  local offer = from[1]
  if room[offer.queue] <= 0 then return heap.pop(from) end
  if not offer.cursor then
    offer.cursor = ready.open(offer.lane.subqueue, offer.gate_set.id, 4)
    first_job(offer)
    -- That lane was saved with a later rank, so this offer stays first.
    if offer.behind then offer_next_lane(offer.behind) end
  end
  local job = offer.job
  if not job or job.seq ~= offer.seq then
    spend_effort()
    return update(from)
  end
  if caps[job.name] and caps[job.name].left == 0 then return heap.pop(from) end
  if offer.gate_set and offer.turn ~= offer.gate_set.turn then return update(from) end
  if job.root then runs.catch_up(job) end
  if job.deadline then timers.check_deadline(job) end
  -- A job whose timer fired late may have gone in front of one that was first in line.
  local is_behind = job.place and offer.gate_set and require('lines').is_behind(job)
  if is_behind then ready.remove(job) end
  if is_behind or job.state ~= 'queued' then
    cursors.skip(offer.cursor)
    spend_effort()
    return update(from)
  end
  local key = offer.gate_set and find_shut(job)
  if key then return hold(from, job, key) end
  return job
end

-- Even with no effort left it takes one look, so that shut lanes do not hold up ungated jobs.
local function best(from)
  while from[1] do
    local job = examine(from)
    if job or offers.effort_left <= 0 then return job end
  end
end

local function comes_first(a, b)
  return not b or a.priority > b.priority or (a.priority == b.priority and a.seq < b.seq)
end

-- A queue's next job, and the heap that offers it.
local function choose(queue)
  local ungated, gated = queue.ungated, queue.gated
  local plain, keyed = best(ungated), best(gated)
  local job, from, other = plain, ungated, gated
  if keyed and comes_first(keyed, plain) then job, from, other = keyed, gated, ungated end
  -- If it ran out of effort, a job of higher priority may be yet to be found.
  if not job or (other[1] and other[1].priority > job.priority) then return end
  return job, from
end

-- The highest priority that a queue may have to give. Its offers may not have been examined yet.
local function highest(queue)
  local plain, keyed = queue.ungated[1], queue.gated[1]
  return math.max(plain and plain.priority or -math.huge, keyed and keyed.priority or -math.huge)
end

local function is_ahead(a, b)
  return a.place < b.place or (a.place == b.place and a.name < b.name)
end

-- Give the turn to the first of the queues with the highest priority, and return its next job.
local function begin_turn()
  local stalled, lowest = {}, -math.huge
  while true do
    local first, top = nil, -math.huge
    for _, queue in pairs(rivals) do
      local priority = stalled[queue] and -math.huge or highest(queue)
      if priority > top or (first and priority == top and is_ahead(queue, first)) then
        first, top = queue, priority
      end
    end
    if not first or top < lowest then return end
    local job, from = choose(first)
    if job and job.priority >= top then
      back = back + 1
      first.place, turn = back, {queue = first, priority = job.priority, left = turn_size}
      return job, from
    end
    -- If it has run out of effort, it may yet have a job of this priority.
    if highest(first) >= top then stalled[first], lowest = true, top end
  end
end

-- The next job to start, which has been passed through its gates.
function offers.take()
  local job, from
  if turn and turn.left > 0 and highest(turn.queue) >= turn.priority then
    job, from = choose(turn.queue)
  end
  if not job or job.priority < turn.priority then job, from = begin_turn() end
  if not job then return end
  turn.left = turn.left - 1
  if from == turn.queue.gated then
    gates.admit(job)
    if job.place then require('lines').stay_first(job) end
    find_shut(job)
    lanes.send_to_back(from[1].gate_set)
  end
  room[job.queue] = room[job.queue] - 1
  if caps[job.name] then caps[job.name].left = caps[job.name].left - 1 end
  cursors.skip(from[1].cursor)
  update(from)
  return job
end

return offers
