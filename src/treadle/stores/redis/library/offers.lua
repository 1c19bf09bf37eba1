-- What a worker may choose from. Each ready set in its scope *offers* its first job. A queue has
-- one heap for its ungated offers and one for its lanes.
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
local subqueues = require('subqueues')
local turns = require('turns')
local writes = require('writes')

local offers = {
  rivals = {}, -- the set of opened queues that may still have offers
}

local queues = {}  -- name -> the {name, place, ungated, gated} of an opened queue
local opened = {}  -- the opened fronts; an ungated one has a `cursor` over its jobs
local offered = {} -- the lanes that have been in a heap
local wanted       -- about how many jobs each queue will give

-- Offer the next of a cursor's fronts that is in scope.
local function add_front(from, behind)
  for front in fronts.pop, behind do
    front.allowance, front.behind = scope.allowance(front.subqueue), behind
    if front.allowance then return heap.push(from, front) end
  end
end

-- Under a root, all queues count as one, whose name is ''.
function offers.open_queue(name)
  local queue = queues[name]
  if not queue then
    queue = {name = name, place = turns.place_of(name), ungated = {}, gated = {}}
    queues[name] = queue
    if not scope.root and scope.room(name).left > 0 then
      add_front(queue.ungated, fronts.open('ungated', name, wanted + 1))
      add_front(queue.gated, fronts.open('gated', name, wanted + 1))
    end
  end
  offers.rivals[queue] = true
  return queue
end

-- Offer one run's part of a ready set. That of a lane says nothing of the rest of the lane, so its
-- offer leaves the lane as it is.
local function add_part(subqueue, gate_set_id, cursor)
  local priority, seq = ready.first_rank(cursor)
  if not priority then return end
  local gate_set = gate_set_id ~= '' and require('lanes').gate_set(gate_set_id)
  heap.push(offers.open_queue('')[gate_set and 'gated' or 'ungated'], {
    allowance = scope.allowance(subqueue), cursor = cursor, gate_set = gate_set,
    priority = priority, turn = gate_set and gate_set.turn or 0, seq = seq,
  })
end

-- The lane's jobs, and the next lane of the cursor `behind`, are read only once it is first.
local function add_lane(allowance, lane, priority, turn, seq, behind)
  offered[lane] = true
  heap.push(offers.open_queue(scope.root and '' or allowance.queue).gated, {
    allowance = allowance, lane = lane, gate_set = lane.gate_set, behind = behind,
    priority = priority, turn = turn, seq = seq,
  })
end

function offers.add_next_lane(allowance, cursor)
  local lane, priority, turn, seq = require('lanes').pop(cursor)
  if lane then add_lane(allowance, lane, priority, turn, seq, cursor) end
end

function offers.add_reopened(lane)
  local allowance = not offered[lane] and scope.allowance(lane.subqueue)
  if allowance then add_lane(allowance, lane, lane.priority, lane.gate_set.turn, lane.seq) end
end

-- Look behind the front at the top of a heap. An ungated one becomes the offer of its ready set,
-- and a gated one gives way to its first lane. The first page that either reads is the subqueue's
-- likely share of the claim, and one more.
function offers.open_front(queue, from)
  local front = from[1]
  local allowance, behind = front.allowance, front.behind
  local page_size = math.ceil(wanted / #behind.page) + 1
  if allowance.room.left <= 0 then return heap.pop(from) end
  add_front(from, behind) -- That has a later rank, so this one stays first.
  if allowance.cap.left <= 0 then return heap.pop(from) end
  opened[#opened + 1] = front
  if from == queue.gated then
    heap.pop(from)
    return offers.add_next_lane(allowance, require('lanes').open_cursor(front.subqueue, page_size))
  end
  front.is_front, front.cursor = false, ready.open(front.subqueue, '', page_size)
  local priority, seq = ready.first_rank(front.cursor)
  if not priority then return heap.pop(from) end
  if priority ~= front.priority or seq ~= front.seq then
    front.priority, front.seq = priority, seq
    heap.sink(from)
  end
end

local function gather_from_tree(root)
  local job = jobs.get(root)
  if job and job.state == 'queued' and scope.allowance(subqueues.of(job).id) then
    add_part(subqueues.of(job).id, ready.gate_set(job), ready.only(job))
  end
  for _, subqueue in ipairs(cursors.branches(keys.tree(root), '', math.huge)) do
    if scope.allowance(subqueue) then
      for _, gate_set in ipairs(cursors.branches(keys.tree(root), subqueue .. '\0', 500)) do
        add_part(subqueue, gate_set, ready.open(subqueue, gate_set, 2, root))
      end
    end
  end
end

function offers.gather(free)
  if scope.root then return gather_from_tree(scope.root) end
  local first = turns.peek()
  wanted = math.ceil(free / math.min(first and first.left or 1, $TURNS))
end

local function correct_fronts()
  local lanes, dropped = loaded.lanes, {}
  for _, front in ipairs(opened) do
    local priority, turn, seq = nil, 0, nil
    if front.cursor then
      priority, seq = ready.first_rank(front.cursor)
    else
      priority, turn, seq = select(2, lanes.pop(lanes.open_cursor(front.subqueue, 1)))
    end
    fronts.correct(front.cursor and 'ungated' or 'gated', front, priority, turn, seq)
    if priority ~= front.saved_priority then dropped[front.queue] = true end
  end
  writes.flush()
  for queue in pairs(dropped) do fronts.relist(queue) end
end

-- Save what the claim has done to ready sets, lanes and fronts.
function offers.save(took_any)
  for _, front in ipairs(opened) do
    if front.cursor then ready.remove_passed(front.cursor) end
  end
  -- A job that expired or was cancelled during this claim may have freed a gate. The lanes are
  -- saved now, so that one which has only just been parked on that gate is found and opened.
  if loaded.lanes then loaded.lanes.save() end
  writes.flush()
  -- A front that gave all the jobs is left to overstate, as the next claim is likely to want it.
  if opened[2] or not took_any then correct_fronts() end
  writes.flush()
end

return offers
