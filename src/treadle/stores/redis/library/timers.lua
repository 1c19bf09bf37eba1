-- Timers: jobs that fall due or expire, runs that time out, and throttles that get a token.

local call = require('call')
local jobs = require('jobs')
local keys = require('keys')
local life = require('lifecycle')

local timers = {}

function timers.check_deadline(job)
  if not job.deadline or job.deadline > call.now then return end
  local runs = require('runs')
  if job.phase == 'gather' and job.recheck then
    job.deadline = nil
    jobs.touch(job)
    runs.wake(job)
  elseif job.phase == 'gather' then
    job.timed_out = true
    life.queue(job)
    runs.close_below(job, $Reason.RUN_TIMED_OUT)
  else
    life.finish(job, 'expired')
  end
end

local function any()
  return redis.call('EXISTS', keys.timers, keys.refills, keys.backlog) > 0
end

function timers.fire()
  if not any() then return end
  local runs = require('runs')
  for _, job in ipairs(jobs.get_all(call.up_to(keys.timers, call.now, call.batch))) do
    runs.catch_up(job)
    if job.state == 'scheduled' or job.state == 'retrying' then life.proceed(job) end
    timers.check_deadline(job)
  end
  require('gates').refill(call.batch)
  runs.pass_on()
  require('sweeps').carry_on(nil, runs.pass_on)
end

-- The time until there is something to do, if there ever is.
function timers.wake_in()
  if not any() then return end
  if require('sweeps').any() then return 0 end
  local timer, refill = call.lowest_score(keys.timers), call.lowest_score(keys.refills)
  local soonest = math.min(timer or math.huge, refill or math.huge)
  return (timer or refill) and math.max(0, soonest - call.now)
end

return timers
