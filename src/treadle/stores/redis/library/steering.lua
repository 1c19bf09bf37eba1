-- The settings of limits, and what they make of the gates that jobs carry.

local call = require('call')
local keys = require('keys')

local steering = {KINDS = {$LIMIT_KINDS}}

local IS_LIMIT = call.set_of(steering.KINDS)
local stored, verdicts = {}, {}

-- A table with the fields of `LimitSettings`, and these of the store's own:
--   forget_at  when its breaker forgets the failures
--   reopened   while its gates' lanes are being reopened, {a place in `KINDS`, the last gate done}
--   wake_at    when they must next be looked at, as when a pause ends
function steering.get(target)
  if not stored[target] then
    local packed = redis.call('HGET', keys.limits, target)
    stored[target] = packed and cmsgpack.unpack(packed) or {}
  end
  return stored[target]
end

function steering.put(target, settings)
  stored[target], verdicts = settings, {}
  if next(settings) then
    redis.call('HSET', keys.limits, target, cmsgpack.pack(settings))
  else
    redis.call('HDEL', keys.limits, target)
  end
end

-- The target of a gate's own key, and whether the gate is a breaker. Nil if it cannot be steered.
function steering.target_of(key)
  local kind, target = key:match('^([^:]*):(.*)$')
  if IS_LIMIT[kind] then return target, kind == 'breaker' or kind == 'shared-breaker' end
end

-- How many holders of a gate's slots started before a time.
local function stragglers(key, time)
  local count, holders = 0, require('gates').holders(key)
  for _, job in ipairs(require('jobs').get_all(holders)) do
    if (job.started_at or 0) < time then count = count + 1 end
  end
  return count
end

local function judge(key, is_throttle)
  local target, is_breaker = steering.target_of(key)
  if not target then return {} end
  local kind, name = key:match('^([^:]*):([^:]*)')
  local own, all = steering.get(target), steering.get(name .. ':*')
  local paused_until = own.paused_until ~= 0 and all.paused_until or 0
  local cooled_at = is_breaker and own.cooldown_until or 0
  local shut_until = math.max(paused_until, own.paused_until or 0, own.snoozed_until or 0)
  if math.max(shut_until, cooled_at) > call.now then return {size = 0, interval = 0} end
  if is_breaker then return {size = cooled_at > 0 and 1 + stragglers(key, cooled_at) or nil} end
  local code = steering.get(name .. ':@' .. kind)
  if not is_throttle then return {size = own.concurrency or all.concurrency or code.concurrency} end
  local rate = own.interval and own or all.interval and all or code
  return {size = rate.burst, interval = rate.interval}
end

-- A gate's key, and the size and interval that are in force. One that is stopped has no slots.
function steering.in_force(gate)
  local key, size, interval = gate[$Gate.key], gate[$Gate.size], gate[$Gate.interval]
  verdicts[key] = verdicts[key] or judge(key, interval > 0)
  local verdict = verdicts[key]
  if gate[$Gate.ordered] and verdict.size ~= 0 then return key, size, interval end
  return key, verdict.size or size, verdict.interval or interval
end

return steering
