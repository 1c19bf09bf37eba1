-- Choosing a worker's next jobs among the `offers`. The queues take turns.

local cursors = require('cursors')
local heap = require('heap')
local offers = require('offers')
local ready = require('ready')
local scope = require('scope')
local turns = require('turns')

local choices = {
  effort_left = 1000, -- how many more jobs and lanes it may clear out of the way
}

local LOWEST = -math.huge

local rivals = offers.rivals
local shut = {} -- the keys of the gates that were found shut
local turn_size, turn

local function spend_effort()
  choices.effort_left = choices.effort_left - 1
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
    if not shut[key] then require('lanes').reopen(key, offers.add_reopened) end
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
    if offer.behind then offers.add_next_lane(allowance, offer.behind) end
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
    if from[1].is_front then
      offers.open_front(queue, from)
    else
      local job = examine(from)
      if job or choices.effort_left <= 0 then return job end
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

local function is_ahead(a, a_priority, b, b_priority)
  if a_priority ~= b_priority then return a_priority > b_priority end
  return a.place < b.place or (a.place == b.place and a.name < b.name)
end

-- The first of the queues that may have the highest priority, and that priority.
local function first_rival(stalled)
  local first, top = nil, LOWEST
  for queue in pairs(rivals) do
    local priority = highest(queue)
    if priority == LOWEST then
      rivals[queue] = nil
    elseif not stalled[queue] and is_ahead(queue, priority, first, top) then
      first, top = queue, priority
    end
  end
  local unopened = not scope.root and turns.peek()
  if unopened and is_ahead(unopened, unopened.priority, first, top) then
    turns.skip()
    offers.open_queue(unopened.name)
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

function choices.begin(free)
  turn_size = math.ceil(free / $TURNS)
  offers.gather(free)
end

-- The next job to start, which has been passed through its gates.
function choices.take()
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
  -- `offers.save` takes such jobs out of their ready set together. Others leave it as they start.
  if not (offer.gate_set or job.root or scope.root) then job.is_ready = false end
  cursors.skip(offer.cursor)
  update(from)
  return job
end

function choices.finish()
  offers.save(turn ~= nil)
end

return choices
