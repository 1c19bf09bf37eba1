-- Choosing the next jobs for a worker. Each ready set in its scope *offers* its first job.
-- A queue has one heap for its ungated offers and one for its lanes, and the queues take turns.
--
-- Nothing is read before it could come first. A queue is opened when its turn may have come, a
-- front stands in its heap for the offers of a subqueue, and each brings in the next as it opens.

local cursors = require('cursors')
local fronts = require('fronts')
local heap = require('heap')
local jobs = require('jobs')
local keys = require('keys')
local ready = require('ready')
local scope = require('scope')
local turns = require('turns')
local writes = require('writes')

local offers = {
  effort_left = 1000, -- how many more jobs and lanes it may clear out of the way
}

local LOWEST = -math.huge

local queues = {}  -- name -> the {name, place, ungated, gated} of an opened queue
local rivals = {}  -- the set of those that may still have offers
local opened = {}  -- {front, queue, any cursor over its ungated jobs} for each opened front
local offered = {} -- the lanes that have been in a heap
local shut = {}    -- the keys of the gates that were found shut
local wanted       -- about how many jobs each queue will give
local turn_size, turn

local function spend_effort()
  offers.effort_left = offers.effort_left - 1
end

-- Offers

-- Offer the next of a cursor's fronts that is in scope.
local function offer_front(from, behind)
  local front = fronts.pop(behind)
  while front and not scope.allowance(front.subqueue) do front = fronts.pop(behind) end
  if not front then return end
  front.allowance, front.behind = scope.allowance(front.subqueue), behind
  heap.push(from, front)
end

-- Under a root, all queues count as one, whose name is ''.
local function open_queue(name)
  local queue = queues[name]
  if not queue then
    queue = {name = name, place = turns.place_of(name), ungated = {}, gated = {}}
    queues[name] = queue
    if not scope.root and scope.room(name).left > 0 then
      offer_front(queue.ungated, fronts.open('ungated', name, wanted + 1))
      offer_front(queue.gated, fronts.open('gated', name, wanted + 1))
    end
  end
  rivals[queue] = true
  return queue
end

local function heaps_of(allowance)
  return open_queue(scope.root and '' or allowance.queue)
end

-- Offer an ungated ready set, which has no `gate_set`, or one run's part of a lane. Such a part
-- says nothing of the rest of the lane, so its offer leaves the lane as it is.
local function offer_ready(allowance, cursor, gate_set)
  local priority, seq = ready.first_rank(cursor)
  if not priority then return end
  heap.push(heaps_of(allowance)[gate_set and 'gated' or 'ungated'], {
    allowance = allowance, cursor = cursor, gate_set = gate_set,
    priority = priority, turn = gate_set and gate_set.turn or 0, seq = seq,
  })
end

-- The lane's jobs, and the next lane of the cursor `behind`, are read only once it is first.
local function offer_lane(allowance, lane, priority, turn, seq, behind)
  offered[lane] = true
  heap.push(heaps_of(allowance).gated, {
    allowance = allowance, lane = lane, gate_set = lane.gate_set, behind = behind,
    priority = priority, turn = turn, seq = seq,
  })
end

local function offer_next_lane(allowance, cursor)
  local lane, priority, turn, seq = require('lanes').pop(cursor)
  if lane then offer_lane(allowance, lane, priority, turn, seq, cursor) end
end

local function offer_reopened(lane)
  local allowance = not offered[lane] and scope.allowance(lane.subqueue)
  if allowance then offer_lane(allowance, lane, lane.priority, lane.gate_set.turn, lane.seq) end
end

-- Replace the front at the top of a heap by what it stands for.
local function open_front(queue, from)
  local front = from[1]
  local allowance, share = front.allowance, math.ceil(wanted / #front.behind.page)
  heap.pop(from)
  if allowance.room.left <= 0 then return end
  offer_front(from, front.behind)
  if allowance.cap.left <= 0 then return end
  local cursor = from == queue.ungated and ready.open(front.subqueue, '', share + 1)
  opened[#opened + 1] = {front = front, queue = queue, cursor = cursor}
  if cursor then return offer_ready(allowance, cursor) end
  offer_next_lane(allowance, require('lanes').open_cursor(front.subqueue, share + 1))
end

local function gather_from_tree(root)
  local function offer(subqueue, gate_set, cursor)
    local lanes = gate_set ~= '' and require('lanes')
    offer_ready(scope.allowance(subqueue), cursor, lanes and lanes.gate_set(gate_set) or nil)
  end
  local job = jobs.get(root)
  if job and job.state == 'queued' and scope.allowance(require('subqueues').of(job).id) then
    offer(require('subqueues').of(job).id, ready.gate_set(job), ready.only(job))
  end
  for _, subqueue in ipairs(cursors.branches(keys.tree(root), '', math.huge)) do
    if scope.allowance(subqueue) then
      for _, gate_set in ipairs(cursors.branches(keys.tree(root), subqueue .. '\0', 500)) do
        offer(subqueue, gate_set, ready.open(subqueue, gate_set, 2, root))
      end
    end
  end
end

function offers.begin(free)
  turn_size = math.ceil(free / $TURNS)
  if scope.root then return gather_from_tree(scope.root) end
  wanted = math.ceil(free / math.min(turns.peek() and turns.peek().left or 1, $TURNS))
end

local function correct_fronts()
  local lanes, dropped = loaded.lanes, {}
  for _, one in ipairs(opened) do
    local front, priority, turn, seq = one.front, nil, 0, nil
    if one.cursor then
      priority, seq = ready.first_rank(one.cursor)
    else
      priority, turn, seq = select(2, lanes.pop(lanes.open_cursor(front.subqueue, 1)))
    end
    fronts.correct(one.cursor and 'ungated' or 'gated', front, priority, turn, seq)
    if priority ~= front.priority then dropped[one.queue] = true end
  end
  writes.flush()
  for queue in pairs(dropped) do fronts.relist(queue.name) end
end

-- Save what the claim has done to ready sets, lanes and fronts.
function offers.finish()
  for _, one in ipairs(opened) do
    if one.cursor then ready.remove_passed(one.cursor) end
  end
  -- A job that expired or was cancelled during this claim may have freed a gate. The lanes are
  -- saved now, so that one which has only just been parked on that gate is found and opened.
  if loaded.lanes then loaded.lanes.save() end
  writes.flush()
  -- If all the jobs came from one front, the next claim is likely to look there first anyway.
  if opened[2] or not turn then correct_fronts() end
  writes.flush()
end

-- Gates

-- The first of the job's gates that is shut.
local function find_shut(job)
  local gates, first = require('gates'), nil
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
    if not shut[key] then require('lanes').reopen(key, offer_reopened) end
  end
end

-- Rank the first offer of a heap by the job that is now its first, or withdraw it if there is none.
local function update(from)
  local offer = from[1]
  local priority, seq = ready.first_rank(offer.cursor)
  if priority then
    offer.priority, offer.seq = priority, seq
    if offer.gate_set then offer.turn = offer.gate_set.turn end
    if from[2] then heap.sink(from) end
  else
    heap.pop(from)
  end
  local lane = offer.lane
  if lane then
    local lanes = require('lanes')
    if priority then lanes.rank_by(lane, offer) else lanes.wait_on(lane, nil) end
    pass_room_on(lane)
  end
end

local function hold(from, job, key)
  local offer = from[1]
  heap.pop(from)
  if offer.lane then
    require('lanes').wait_on(offer.lane, key)
    require('events').record('limited', job, key)
    pass_room_on(offer.lane)
    spend_effort()
  else
    require('gates').change(key).awaited = true
  end
end

-- Choosing

-- The job of the first offer if it can start. Otherwise this deals with what is in the way.
local function examine(from)
  local offer = from[1]
  local allowance, gate_set = offer.allowance, offer.gate_set
  if allowance.room.left <= 0 or allowance.cap.left <= 0 then return heap.pop(from) end
  if not offer.cursor then
    offer.cursor = ready.open(offer.lane.subqueue, gate_set.id, 4)
    -- That lane was saved with a later rank, so this offer stays first.
    if offer.behind then offer_next_lane(allowance, offer.behind) end
  end
  local job = ready.first_job(offer.cursor)
  if not job or job.seq ~= offer.seq then
    spend_effort()
    return update(from)
  end
  if gate_set and offer.turn ~= gate_set.turn then return update(from) end
  if job.root then require('runs').catch_up(job) end
  if job.deadline then require('timers').check_deadline(job) end
  -- A job whose timer fired late may have gone in front of one that was first in line.
  local is_behind = gate_set and job.place and require('lines').is_behind(job)
  if is_behind then ready.remove(job) end
  if is_behind or job.state ~= 'queued' then
    cursors.skip(offer.cursor)
    spend_effort()
    return update(from)
  end
  local key = gate_set and find_shut(job)
  if key then return hold(from, job, key) end
  return job
end

-- Even with no effort left it takes one look, so that shut lanes do not hold up ungated jobs.
local function best(queue, from)
  while from[1] do
    if from[1].member then
      open_front(queue, from)
    else
      local job = examine(from)
      if job or offers.effort_left <= 0 then return job end
    end
  end
end

local function comes_first(a, b)
  return not b or a.priority > b.priority or (a.priority == b.priority and a.seq < b.seq)
end

-- A queue's next job, and the heap that offers it.
local function choose(queue)
  local ungated, gated = queue.ungated, queue.gated
  local plain = best(queue, ungated)
  if not gated[1] then return plain, ungated end
  local keyed = best(queue, gated)
  local job, from, other = plain, ungated, gated
  if keyed and comes_first(keyed, plain) then job, from, other = keyed, gated, ungated end
  -- If it ran out of effort, a job of higher priority may be yet to be found.
  if not job or (other[1] and other[1].priority > job.priority) then return end
  return job, from
end

-- The highest priority that a queue may have to give. Its offers may not have been examined yet.
local function highest(queue)
  local plain, keyed = queue.ungated[1], queue.gated[1]
  local priority = plain and plain.priority or LOWEST
  return keyed and keyed.priority > priority and keyed.priority or priority
end

local function is_ahead(a, b)
  return a.place < b.place or (a.place == b.place and a.name < b.name)
end

-- The first of the queues that may have the highest priority, and that priority.
local function first_rival(stalled)
  local first, top = nil, LOWEST
  for queue in pairs(rivals) do
    local priority = highest(queue)
    if priority == LOWEST then
      rivals[queue] = nil
    elseif not stalled[queue] and (priority > top or priority == top and is_ahead(queue, first)) then
      first, top = queue, priority
    end
  end
  local next = not scope.root and turns.peek()
  if next and (next.priority > top or next.priority == top and is_ahead(next, first)) then
    turns.skip()
    open_queue(next.name)
    return first_rival(stalled)
  end
  return first, top
end

-- Give the turn to the first of the queues with the highest priority, and return its next job.
local function begin_turn()
  local stalled, lowest = {}, LOWEST
  while true do
    local first, top = first_rival(stalled)
    if not first or top < lowest then return end
    local job, from = choose(first)
    if job and job.priority >= top then
      first.place = turns.last_place()
      turn = {queue = first, priority = job.priority, left = turn_size}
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
  local offer = from[1]
  if offer.gate_set then
    require('gates').admit(job)
    if job.place then require('lines').stay_first(job) end
    find_shut(job)
    require('lanes').send_to_back(offer.gate_set)
  end
  local room, cap = offer.allowance.room, offer.allowance.cap
  turn.left, room.left, cap.left = turn.left - 1, room.left - 1, cap.left - 1
  if not (offer.gate_set or job.root or scope.root) then job.is_ready = false end -- See `finish`.
  cursors.skip(offer.cursor)
  update(from)
  return job
end

return offers
