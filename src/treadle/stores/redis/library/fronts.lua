-- An index of the subqueues that have something to claim. By it a claim visits only those that it
-- takes jobs from, however many names and queues have jobs.
--
-- A subqueue has one *front* for its ungated jobs and one for its open lanes. A front has the
-- priority, turn and seq of the best of them. It may overstate: it is raised when something better
-- arrives, but lowered or dropped only when a claim looks behind it. In the same way, each queue is
-- listed by the priority of its best front.

local call = require('call')
local keys = require('keys')
local writes = require('writes')

local fronts = {}

local MEMBER, RANK = '>sI4I6I6c0', '>sI4I6I6'
local TOP_PRIORITY, put = require('rows').TOP_PRIORITY, writes.put

local raised = {} -- kind ('ungated' or 'gated') -> subqueue -> the best that has arrived in it

local function parse(member)
  local queue, below_top, turn, seq, rest = struct.unpack(RANK, member)
  return {
    queue = queue, subqueue = member:sub(rest),
    member = member, saved_priority = TOP_PRIORITY - below_top,
    priority = TOP_PRIORITY - below_top, turn = turn, seq = seq,
    is_front = true, allowance = false, behind = false, cursor = false, -- for `offers`
  }
end

local function beats(priority, turn, seq, other)
  if priority ~= other.priority then return priority > other.priority end
  if turn ~= other.turn then return turn < other.turn end
  return seq < other.seq
end

local function write(kind, queue, subqueue, old, priority, turn, seq)
  local new = priority and struct.pack(MEMBER, queue, TOP_PRIORITY - priority, turn, seq, subqueue)
  if new == old then return end
  if old then put('ZREM', keys.fronts[kind], old) end
  if not new then return put('HDEL', keys.front_of[kind], subqueue) end
  put('ZADD', keys.fronts[kind], '0', new)
  put('HSET', keys.front_of[kind], subqueue, new)
end

-- Note that a job or an open lane has arrived in a subqueue. The turn of an ungated job is 0.
function fronts.raise(kind, subqueue, priority, turn, seq)
  local best = raised[kind]
  if not best then
    best = {}
    raised[kind] = best
  end
  if not best[subqueue] or beats(priority, turn, seq, best[subqueue]) then
    best[subqueue] = {priority = priority, turn = turn, seq = seq}
  end
end

function fronts.save()
  for kind, best in pairs(raised) do
    local subqueues = {}
    for subqueue in pairs(best) do subqueues[#subqueues + 1] = subqueue end
    for i, old in ipairs(call.spread('HMGET', keys.front_of[kind], subqueues)) do
      local subqueue, new = subqueues[i], best[subqueues[i]]
      if not old or beats(new.priority, new.turn, new.seq, parse(old)) then
        local queue = cjson.decode(subqueue)[1]
        write(kind, queue, subqueue, old, new.priority, new.turn, new.seq)
        redis.call('ZADD', keys.nonempty, 'LT', call.exact(-new.priority), queue)
      end
    end
    raised[kind] = nil
  end
end

-- A cursor over a queue's fronts of one kind, best first.
function fronts.open(kind, queue, page_size)
  return require('cursors').open(keys.fronts[kind], queue .. '\0', page_size)
end

function fronts.pop(cursor)
  local member = require('cursors').pop(cursor)
  if member then return parse(member) end
end

-- Give a front the rank that a claim found behind it. With no priority, drop it.
function fronts.correct(kind, front, priority, turn, seq)
  write(kind, front.queue, front.subqueue, front.member, priority, turn, seq)
end

-- List a queue by its best saved front, if it has one.
function fronts.relist(queue)
  local highest
  for _, key in pairs(keys.fronts) do
    local member = redis.call(
      'ZRANGEBYLEX', key, '[' .. queue .. '\0', '(' .. queue .. '\1', 'LIMIT', '0', '1'
    )[1]
    if member then highest = math.max(highest or -math.huge, parse(member).priority) end
  end
  if not highest then return put('ZREM', keys.nonempty, queue) end
  put('ZADD', keys.nonempty, call.exact(-highest), queue)
end

return fronts
