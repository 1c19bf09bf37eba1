#!lua flags=allow-oom
-- One bounded step from format 1 to format 2. Steps can be interrupted, repeated, and run by
-- several processes at once.
-- In:  cursor (of SCAN), finish? (once a whole scan has found nothing to move)
-- Out: [the next cursor, how much moved]
--
-- A process of format 1 checks the format only when it connects. So the first step moves the keys
-- that have fixed names, and leaves a string in the place of each. Every old script reads one of
-- those before it changes a job, and fails on its type. Later steps merge the groups, each of which
-- had a key of its own, and then move the other families of keys.

local call = require('call')

local meta = KEYS[1]
local old = meta:sub(1, -#'meta' - 1)
local new = old .. '2:'

local FIXED = {
  'jobs', 'unique', 'timers', 'groups', 'stocked', 'routes', 'gates', 'gate-keys', 'holders',
  'refills', 'buckets', 'queues', 'busy', 'workers', 'leases', 'replies', 'backlog', 'stages',
  'events', 'activity', 'schedules', 'due',
}
local RENAMED = {
  routes = 'gate-sets', brood = 'steps', line = 'ready',
  schedules = 'named:schedule', due = 'due:schedule',
  ['documents:tries'] = 'documents:failures_by_policy',
}

local function move(name)
  local family, member = name:match('^([^:]*)(.*)$')
  local target = RENAMED[name] or (RENAMED[family] or family) .. member
  redis.call('RENAME', old .. name, new .. target)
end

local function rename_sweep_fields(key)
  for place, packed in ipairs(redis.call('LRANGE', key, 0, -1)) do
    local sweep = cmsgpack.unpack(packed)
    sweep.expansion_id, sweep.brood = sweep.brood, nil
    redis.call('LSET', key, place - 1, cmsgpack.pack(sweep))
  end
end

-- Give each subqueue that had jobs the best fronts there are, which claims will correct.
local function add_fronts()
  for _, subqueue in ipairs(redis.call('SMEMBERS', new .. 'stocked')) do
    local queue = cjson.decode(subqueue)[1]
    local member = struct.pack('>sI4I6I6c0', queue, 0, 0, 0, subqueue)
    for _, kind in ipairs({'ungated', 'gated'}) do
      redis.call('ZADD', new .. 'fronts:' .. kind, 0, member)
      redis.call('HSET', new .. 'front-of:' .. kind, subqueue, member)
    end
    redis.call('ZADD', new .. 'nonempty', 1 - 2 ^ 31, queue)
  end
  redis.call('DEL', new .. 'stocked')
end

-- Move some jobs from their groups' keys to their states', and return how much that was.
local function merge_groups()
  local moved = 0
  while moved < call.batch do
    local group = redis.call('SRANDMEMBER', new .. 'groups')
    if not group then break end
    local state, top_level, queue, name = unpack(cjson.decode(group))
    local found, members = redis.call('ZPOPMIN', old .. 'group:' .. group, call.batch), {}
    for at = 1, #found, 2 do
      members[at], members[at + 1] = '0', struct.pack(
        '>sssI6c0', queue, name, top_level and 'j' or 's', tonumber(found[at + 1]), found[at]
      )
    end
    call.spread('ZADD', new .. 'state:' .. state, members)
    if #found < 2 * call.batch then redis.call('SREM', new .. 'groups', group) end
    moved = moved + 1 + #found / 2
  end
  return moved
end

if redis.call('HGET', meta, 'version') == '1' then
  for _, name in ipairs(FIXED) do
    if redis.call('EXISTS', old .. name) == 1 then move(name) end
    redis.call('SET', old .. name, 'moved by the migration to format 2')
  end
  add_fronts()
  if redis.call('EXISTS', new .. RENAMED.schedules) == 1 then
    redis.call('SADD', new .. 'kinds', 'schedule')
  end
  redis.call('HSET', meta, 'version', 2, 'migrating', 1)
end
if call.args.finish then redis.call('HDEL', meta, 'migrating') end
if redis.call('HEXISTS', meta, 'migrating') == 0 then return '["0",0]' end

local merged = merge_groups()
if merged > 0 then return cjson.encode({call.args.cursor, merged}) end

local cursor, found = unpack(
  redis.call('SCAN', call.args.cursor, 'MATCH', old .. '[a-z]*:*', 'COUNT', call.batch)
)
local moved = 0
for key in pairs(call.set_of(found)) do -- SCAN may give a key twice.
  local name = key:sub(#old + 1)
  if name:find('^sweeps:') then rename_sweep_fields(key) end
  move(name)
  moved = moved + 1
end
return cjson.encode({cursor, moved})
