-- Operations on all the steps of a run. There may be very many steps, so each operation is a sweep.

local call = require('call')
local documents = require('documents')
local jobs = require('jobs')
local keys = require('keys')
local life = require('lifecycle')
local states = require('states')
local sweeps = require('sweeps')

local runs = {}

local now = call.now
local DIGITS = 6 -- of each position in `dependents`

local function begin(run, sweep)
  sweep.run, sweep.expansion_id, sweep.at = run.id, run.expansion_id, 0
  sweep.size = sweep.positions and #sweep.positions or run.size
  sweeps.run(run.root or run.id, sweep)
end

-- Visit the steps, at its `positions` or all, that a sweep has yet to see. True once none is left.
local function each_step(sweep, visit)
  while sweep.at < sweep.size and sweeps.budget > 0 do
    local ids = {}
    for i = 1, math.min(sweep.size - sweep.at, sweeps.budget) do
      local position = sweep.positions and sweep.positions[sweep.at + i] or sweep.at + i - 1
      ids[i] = jobs.step_id(sweep.expansion_id, position)
    end
    sweep.at = sweep.at + #ids
    sweeps.spend(#ids)
    for _, step in ipairs(jobs.get_all(ids)) do visit(step) end
  end
  return sweep.at == sweep.size
end

-- A count of zero is stored as nil, which takes no room in a row.
local function less_one(count)
  return count > 1 and count - 1 or nil
end

local function stop_waiting_for_one(run)
  run.pending = less_one(run.pending)
  jobs.touch(run)
  if run.pending then return end
  -- A run that timed out or was woken is already on its way to gather.
  if run.state == 'running' then
    run.woken = run.token
  elseif run.state ~= 'queued' then
    life.proceed(run)
  end
end

local function schedule_step(step)
  if not step.blockers then life.make_due(step, step.run_at) end
end

-- The ids of some of a step's dependents, after the first `skipped`.
function runs.dependents_of(step, skipped, most)
  local ids, text = {}, step.dependents or ''
  local expansion_id = step.id:match('^[^.]*')
  for at = skipped * DIGITS + 1, math.min(#text, (skipped + most) * DIGITS), DIGITS do
    ids[#ids + 1] = jobs.step_id(expansion_id, tonumber(text:sub(at, at + DIGITS - 1), 16))
  end
  return ids
end

local function tell(dependent, passed)
  if passed then
    -- A finished dependent's `blockers` is kept right too, in case its run is resumed.
    dependent.blockers = less_one(dependent.blockers)
    jobs.touch(dependent)
    if not (dependent.blockers or dependent.finished_at) then
      life.make_due(dependent, math.max(dependent.run_at, now))
    end
  elseif not dependent.finished_at then
    life.finish(dependent, 'cancelled', $Reason.UPSTREAM_FAILED)
  end
end

-- Waking

local function wake_now(job)
  if job.claimed then
    job.woken = job.token
    jobs.touch(job)
  elseif job.state == 'scheduled' then
    life.make_due(job, math.min(job.run_at, now))
  elseif job.state == 'retrying' then
    job.run_at = math.min(job.run_at, now)
    life.proceed(job)
  elseif job.state == 'waiting' and job.phase == 'gather' then
    life.queue(job)
  end
end

-- A run is woken by a sweep, so that it never looks at steps that are still being inserted.
function runs.wake(job)
  if job.phase == 'gather' then begin(job, {kind = 'wake'}) else wake_now(job) end
end

-- For a run that has just been extended, and may have missed what it is to wait for.
function runs.wake_if_due(run)
  if run.woken == run.token then return runs.wake(run) end
  if run.awaited then begin(run, {kind = 'wake', after = run.awaited}) end
end

function sweeps.kinds.wake(sweep)
  local run, step = jobs.get(sweep.run), sweep.after and jobs.get(sweep.after)
  if run and (not step or step.finished_at) then wake_now(run) end
  return true
end

-- Deleting

function runs.discard_steps(run)
  if run.expansion_id then begin(run, {kind = 'discard'}) end
end

function runs.delete(job)
  life.move(job, nil)
  documents.remove_all(job)
  require('named').remove_owned(job)
  if job.output_size or job.size then require('output').delete(job) end
  jobs.forget(job)
  runs.discard_steps(job)
end

function sweeps.kinds.discard(sweep)
  local done = each_step(sweep, runs.delete)
  if done then redis.call('DEL', keys.step_states(sweep.expansion_id)) end
  return done
end

-- Inserting and resuming

function sweeps.kinds.enqueue(sweep)
  return require('stages').enqueue(sweep)
end

function runs.extend(run, expansion)
  local size, awaited = expansion.size, call.given(expansion.awaited)
  run.expansion_id, run.size = expansion.expansion_id, expansion.first + size
  run.awaited = awaited and jobs.step_id(run.expansion_id, awaited)
  run.watching = expansion.watching
  if size > 0 then run.pending, run.closed = (run.pending or 0) + size, nil end
  documents.set(run, 'plan', expansion.plan)
  local above = expansion.protects and run
  while above and not above.protection do
    above.protection = $Protection.UNDOS
    jobs.touch(above)
    above = above.parent and jobs.get(above.parent)
  end
  if expansion.again[1] then runs.resume(run, expansion.again) end
  if size == 0 then return end
  require('stages').publish(expansion.steps)
  begin(run, {
    kind = 'expand', root = run.root or run.id, reserved_for = run.reserved_for,
    list = expansion.steps, first = expansion.first,
  })
end

-- Make new steps wait for an earlier one, which may have ended. `waiting` has their positions.
local function join(upstream, waiting)
  local passed, digits = states.passes(upstream), {}
  local expansion_id = upstream.id:match('^[^.]*')
  for i, position in ipairs(waiting) do
    digits[i] = string.format('%0' .. DIGITS .. 'x', position)
    if upstream.finished_at then tell(jobs.get(jobs.step_id(expansion_id, position)), passed) end
  end
  if not passed then
    upstream.dependents = (upstream.dependents or '') .. table.concat(digits)
    jobs.touch(upstream)
  end
end

function sweeps.kinds.expand(sweep)
  local enqueue, stages = require('enqueue'), require('stages')
  local first = sweep.first or 0 -- Format 1 had none.
  local done = stages.take_in(sweep.list, function(steps, before)
    local earlier, waiting_for = {}, {}
    for i, step in ipairs(steps) do
      -- The fields of a `NewStep` are followed by its dependents.
      local dependents, upstreams = table.remove(step), step[$NewStep.upstreams]
      local job = enqueue.insert(step[$NewStep.job], sweep.root)
      job.parent, job.step, job.phase = sweep.run, step[$NewStep.step], step[$NewStep.phase]
      job.optional, job.ends_run = step[$NewStep.optional], step[$NewStep.ends_run]
      job.reserved_for, job.protection = sweep.reserved_for, call.given(step[$NewStep.protection])
      if dependents ~= '' then job.dependents = dependents end
      if upstreams[1] then
        job.blockers = #upstreams
        documents.set(job, 'upstreams', cjson.encode(upstreams))
      end
      for _, position in ipairs(upstreams) do
        if position < first then
          local id = jobs.step_id(sweep.expansion_id, position)
          if not waiting_for[id] then earlier[#earlier + 1], waiting_for[id] = id, {} end
          table.insert(waiting_for[id], first + before + i - 1)
        end
      end
      schedule_step(job)
    end
    for _, upstream in ipairs(jobs.get_all(earlier)) do join(upstream, waiting_for[upstream.id]) end
  end)
  if done and sweep.list.stage then stages.drop(sweep.list.stage) end
  return done
end

-- Redrive the steps at these positions, or else those that did not pass.
function runs.resume(run, positions)
  run.pending, run.closed = (run.pending or 0) + 1, nil -- It waits for the sweep too.
  run.size = run.size or 0
  begin(run, {kind = 'resume', positions = positions})
end

function sweeps.kinds.resume(sweep)
  local run = jobs.get(sweep.run)
  local done = each_step(sweep, function(step)
    if states.passes(step) then
      if not sweep.positions then return end
      for _, dependent in ipairs(jobs.get_all(runs.dependents_of(step, 0, math.huge))) do
        dependent.blockers = (dependent.blockers or 0) + 1
        jobs.touch(dependent)
      end
    end
    run.pending = run.pending + 1
    life.revive(step, false)
    schedule_step(step)
  end)
  if done then stop_waiting_for_one(run) else jobs.touch(run) end
  return done
end

-- Closing: a cancel, a timeout, or an early end

local function close(job, reason)
  if job.finished_at or job.cancelling or job.protection == $Protection.ALL then return end
  if reason ~= $Reason.RUN_ENDED then
    life.cancel(job, reason)
  elseif job.claimed or job.phase == 'gather' then
    job.closing = true
    jobs.touch(job)
  else
    life.finish(job, 'skipped', reason)
  end
  runs.close_below(job, reason)
end

-- Cancel or skip a run's unfinished steps. Setting `run.closed` decides that at once, because
-- `catch_up` reads it before any step moves. The sweep then changes the steps' own states.
function runs.close_below(run, reason)
  local overrules = not run.closed or (run.closed == $Reason.RUN_ENDED and reason ~= run.closed)
  if run.pending and overrules then
    run.closed = reason
    jobs.touch(run)
    begin(run, {kind = 'close', reason = reason})
  end
end

function runs.end_early(run)
  -- Any outcome that the run has under way may add steps, so it is discarded.
  if run.state == 'running' then life.proceed(run) end
  runs.close_below(run, $Reason.RUN_ENDED)
end

function sweeps.kinds.close(sweep)
  return each_step(sweep, function(step) close(step, sweep.reason) end)
end

-- Cancel or skip a job now, if a run above it is closed and the sweep has yet to reach it. Call it
-- before acting on a job's state.
function runs.catch_up(job)
  if not (job.root and sweeps.unfinished(job.root)) then return end
  local run = jobs.get(job.parent)
  while run and not job.finished_at do
    if run.closed then close(job, run.closed) end
    run = run.protection ~= $Protection.ALL and run.parent and jobs.get(run.parent)
  end
end

-- Coming to rest

-- The sweep that tells dependents and runs of steps that have come to rest. `sweep.at` counts the
-- steps that are done, and `sweep.told` the next step's dependents that have been told.
function sweeps.kinds.rest(sweep)
  jobs.load(sweep.steps)
  while sweep.at < #sweep.steps and sweeps.budget > 0 do
    local step = jobs.get(sweep.steps[sweep.at + 1])
    if step.dependents then
      local ids = runs.dependents_of(step, sweep.told, sweeps.budget)
      for _, dependent in ipairs(jobs.get_all(ids)) do
        runs.catch_up(dependent)
        tell(dependent, states.passes(step))
      end
      sweeps.spend(#ids)
      sweep.told = sweep.told + #ids
      if sweep.told * DIGITS < #step.dependents then return false end
    end
    local run = jobs.get(step.parent)
    stop_waiting_for_one(run)
    local is_watched = run.watching or run.claimed
    if run.awaited == step.id or is_watched and not states.passes(step) then wake_now(run) end
    sweep.at, sweep.told = sweep.at + 1, 0
    sweeps.spend(1)
  end
  return sweep.at == #sweep.steps
end

-- Start a `rest` sweep for the steps that came to rest, and again for any that this brings to rest.
function runs.pass_on()
  while life.resting[1] do
    local roots, steps_of = {}, {}
    for _, step in ipairs(life.resting) do
      if not steps_of[step.root] then roots[#roots + 1], steps_of[step.root] = step.root, {} end
      table.insert(steps_of[step.root], step.id)
    end
    life.resting = {}
    jobs.load(roots)
    for _, root in ipairs(roots) do
      sweeps.run(root, {kind = 'rest', steps = steps_of[root], at = 0, told = 0})
    end
  end
end

return runs
