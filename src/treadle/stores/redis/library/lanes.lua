-- The order in which gated jobs take turns.
--
-- A lane is the ready set of one subqueue and gate set. It is *open*, and so looked at by claims,
-- or it waits on one shut gate. When that gate gets room, only its first lanes are opened; a claim
-- that leaves room at a gate opens the next. So the work of a claim does not depend on how many
-- jobs or lanes wait. The lanes of one gate set share a turn.
--
-- A lane is ranked by its first job. When that job leaves unclaimed, the lane opens. It keeps the
-- rank of the job that left until a claim looks at it and corrects that.

local cursors = require('cursors')
local gates = require('gates')
local events = require('events')
local fronts = require('fronts')
local keys = require('keys')
local writes = require('writes')

local lanes = {}

local OPEN = ''
local RANK = '>I4I6I6'
local TOP_PRIORITY, put = require('rows').TOP_PRIORITY, writes.put

local gate_sets, changed = {}, {}
local waiting = {} -- gate key -> a cursor for each subqueue that waits on it
local back         -- the turn of the gate sets that are new

local function member_of(lane)
  local rank = struct.pack(RANK, TOP_PRIORITY - lane.priority, lane.gate_set.turn, lane.seq)
  return lane.subqueue .. '\0' .. rank .. lane.gate_set.id
end

function lanes.gate_set(id)
  if not gate_sets[id] then
    local gate_set, packed = {id = id, lanes = {}}, redis.call('HGET', keys.gate_sets, id)
    local fields = packed and cmsgpack.unpack(packed) or {}
    gate_set.turn = fields[1]
    for at = 2, #fields, 4 do
      local subqueue, gate, priority, seq = unpack(fields, at, at + 3)
      local lane = {
        gate_set = gate_set, subqueue = subqueue, gate = gate, priority = priority, seq = seq,
      }
      lane.saved_gate, lane.saved_member = gate, member_of(lane)
      gate_set.lanes[subqueue] = lane
    end
    gate_sets[id] = gate_set
  end
  return gate_sets[id]
end

-- Make `job` the one that the lane is ranked by.
function lanes.rank_by(lane, job)
  lane.priority, lane.seq, changed[lane.gate_set] = job.priority, job.seq, true
end

-- Park the lane on a gate. `OPEN` opens it instead, and nil drops it.
function lanes.wait_on(lane, gate)
  lane.gate, changed[lane.gate_set] = gate, true
end

function lanes.send_to_back(gate_set)
  gate_set.turn, changed[gate_set] = writes.next('turn'), true
end

-- Note that a job is in a lane. A parked lane opens only if the job is, or becomes, its first.
function lanes.join(subqueue, gate_set_id, job)
  local gate_set = lanes.gate_set(gate_set_id)
  if not gate_set.turn then
    back = back or writes.next('turn')
    gate_set.turn = back
  end
  local lane = gate_set.lanes[subqueue] or {gate_set = gate_set, subqueue = subqueue}
  gate_set.lanes[subqueue] = lane
  if not lane.gate or job.priority > lane.priority
    or (job.priority == lane.priority and job.seq <= lane.seq) then
    lanes.rank_by(lane, job)
    lanes.wait_on(lane, OPEN)
  end
end

-- A cursor over a subqueue's saved lanes that are parked on `gate`, or if that is nil, are open.
function lanes.open_cursor(subqueue, page_size, gate)
  local cursor = cursors.open(keys.lanes(gate or OPEN), subqueue .. '\0', page_size)
  cursor.subqueue = subqueue
  return cursor
end

-- The cursor's next lane, and the priority, turn and seq that it was saved with.
function lanes.pop(cursor)
  local member = cursors.pop(cursor)
  if not member then return end
  local below_top, turn, seq, rest = struct.unpack(RANK, member, #cursor.subqueue + 2)
  local lane = lanes.gate_set(member:sub(rest)).lanes[cursor.subqueue]
  return lane, TOP_PRIORITY - below_top, turn, seq
end

-- Open the first lane of each subqueue that waits on a gate, and show each to `on_open`.
function lanes.reopen(key, on_open)
  local count = gates.level(key).lanes
  if count == 0 then return end
  if not waiting[key] then
    waiting[key] = cursors.branches(keys.lanes(key), '', count)
    for i, subqueue in ipairs(waiting[key]) do
      waiting[key][i] = lanes.open_cursor(subqueue, 2, key)
    end
  end
  for _, cursor in ipairs(waiting[key]) do
    local lane = lanes.pop(cursor)
    while lane and lane.gate ~= key do lane = lanes.pop(cursor) end
    if lane then
      lanes.wait_on(lane, OPEN)
      events.wake_workers = true
      if on_open then on_open(lane) end
    end
  end
end

local function count_waiting(key, by)
  if key and key ~= OPEN then
    local level = gates.change(key)
    level.lanes = level.lanes + by
  end
end

local function refile(lane)
  local member = lane.gate and member_of(lane)
  if lane.gate == lane.saved_gate and member == lane.saved_member then return end
  if lane.saved_gate then put('ZREM', keys.lanes(lane.saved_gate), lane.saved_member) end
  if lane.gate then put('ZADD', keys.lanes(lane.gate), '0', member) end
  if lane.gate == OPEN then
    fronts.raise('gated', lane.subqueue, lane.priority, lane.gate_set.turn, lane.seq)
  end
  if lane.gate ~= lane.saved_gate then
    count_waiting(lane.saved_gate, -1)
    count_waiting(lane.gate, 1)
  end
  lane.saved_gate, lane.saved_member = lane.gate, member
end

function lanes.save()
  for gate_set in pairs(changed) do
    local fields = {gate_set.turn}
    for subqueue, lane in pairs(gate_set.lanes) do
      refile(lane)
      if lane.gate then
        local at = #fields
        fields[at + 1], fields[at + 2] = subqueue, lane.gate
        fields[at + 3], fields[at + 4] = lane.priority, lane.seq
      end
    end
    if fields[2] then
      put('HSET', keys.gate_sets, gate_set.id, cmsgpack.pack(fields))
    else
      put('HDEL', keys.gate_sets, gate_set.id)
      gate_set.turn = nil
    end
  end
  changed, waiting, back = {}, {}, nil
end

return lanes
