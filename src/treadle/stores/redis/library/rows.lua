-- A job as bytes. The fields that every job has are one struct. The rest are nil unless they
-- apply, and follow it as MessagePack, so that a plain job pays nothing for them.

local rows = {TOP_PRIORITY = 2 ^ 31 - 1}

local COMMON = '<sssssBBi4I4I4I6dddds'
local NEVER, TOP_PRIORITY = -1, rows.TOP_PRIORITY
local pack, unpack = struct.pack, struct.unpack

-- A field's place in this list is what is stored, so a new field goes at the end.
local RARE = {
  'gates',
  'slots',      -- {gate key, holder, size} of each that it has
  'expires_in',
  'deadline',   -- its expiry until it starts; a run's timeout while it waits
  'unique',     -- {key, mode, window}
  'request',    -- the last cancel or redrive
  'reason', 'crashes', 'timed_out',
  'bulk',       -- the size of each of its large documents

  -- Only a step or a run has these.
  'parent', 'root', 'step', 'optional', 'ends_run', 'closing',
  'blockers',   -- upstreams that have not passed
  'dependents', -- their positions, as six hex digits each
  'expansion_id', 'size',
  'pending',    -- steps that have not come to rest
  'closed',     -- why all its steps are being cancelled or skipped
  'protection',
  'cancelling', -- the reason of a cancel that its protection put off
  'awaited',    -- the step whose end wakes it
  'watching',
  'recheck',    -- its deadline only wakes it

  -- Any job may have these.
  'suspicion',
  'woken',      -- the token of a claim during which it was woken
  'reserved_for',
  'output_size',
  'non_starts', -- the claims that began no attempt, which `Claim.execution` leaves out
  'place',      -- in the line of its ordered gate
}
-- A job outside any run skips these places. Every job is checked for the fields after them.
local FIRST_OF_RUNS, LAST_OF_RUNS = 11, 27

local function collect(rare, job, first, last)
  for place = first, last do
    local value = job[RARE[place]]
    if value then
      rare = rare or {}
      rare[place] = value
    end
  end
  return rare
end

-- A job that `is_plain` has no rare field, so packing it need not look for any. It stops being
-- plain when it is given a field that it lacks, which is why its own hold false rather than nil.
local PLAIN = {
  __newindex = function(job, field, value)
    if value == nil then return end
    job.is_plain = false
    setmetatable(job, nil)[field] = value
  end,
}

-- From the values in `COMMON`. It passes on `rest`, where in the row they ended.
local function new_job(id, state, phase, kind, queue, name, claimed, started, priority, token,
                       attempts, seq, enqueued_at, run_at, started_at, finished_at, worker, rest)
  return {
    id = id, state = state, phase = phase, kind = kind, queue = queue, name = name,
    claimed = claimed == 1,
    started = started == 1, -- since it was enqueued or redriven
    priority = priority, token = token, attempts = attempts,
    seq = seq, -- its order of arrival
    enqueued_at = enqueued_at, run_at = run_at,
    started_at = started_at ~= NEVER and started_at,
    finished_at = finished_at ~= NEVER and finished_at,
    worker = worker ~= '' and worker,

    -- These are not stored.
    is_plain = false, is_ready = state == 'queued', saved_state = state,
    timer = false, changed = false, fresh = false,
  }, rest
end

-- A job that arrives at this time, and has yet to be given its id, names, priority and seq.
function rows.blank(now)
  local job = new_job(
    '', 'waiting', 'run', '', '', '', 0, 0, 0, 0, 0, 0, now, now, NEVER, NEVER, ''
  )
  job.saved_state = false
  return job
end

function rows.pack(job)
  local row = pack(
    COMMON, job.state, job.phase, job.kind, job.queue, job.name,
    job.claimed and 1 or 0, job.started and 1 or 0, job.priority, job.token, job.attempts, job.seq,
    job.enqueued_at, job.run_at, job.started_at or NEVER, job.finished_at or NEVER, job.worker or ''
  )
  if job.is_plain then return row end
  local rare = collect(nil, job, 1, FIRST_OF_RUNS - 1)
  rare = collect(rare, job, (job.parent or job.size) and FIRST_OF_RUNS or LAST_OF_RUNS + 1, #RARE)
  return rare and row .. cmsgpack.pack(rare) or row
end

function rows.unpack(id, row)
  local job, rest = new_job(id, unpack(COMMON, row))
  if rest > #row then
    job.is_plain = true
    return setmetatable(job, PLAIN)
  end
  for place, value in pairs(cmsgpack.unpack(row:sub(rest))) do job[RARE[place]] = value end
  return job
end

-- Read a row into a table that the caller has already. Its `state`, `claimed`, `started` and
-- `finished_at` are left as they are. Returns whether the row is that of a plain, running job.
function rows.read_running(job, id, row)
  local state, _, rest
  state, job.phase, job.kind, job.queue, job.name, _, _, job.priority, job.token, job.attempts,
    job.seq, job.enqueued_at, job.run_at, job.started_at, _, job.worker, rest = unpack(COMMON, row)
  job.id = id
  return state == 'running' and rest > #row
end

-- The job's members in `keys.in_state` and in its ready set.

function rows.in_state(job)
  return pack('>sssI6c0', job.queue, job.name, job.parent and 's' or 'j', job.seq, job.id)
end

function rows.in_ready_set(job)
  return pack('>I4I6c0', TOP_PRIORITY - job.priority, job.seq, job.id)
end

return rows
