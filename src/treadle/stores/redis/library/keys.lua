-- Every key of a namespace. They begin with `treadle:{namespace}:`, whose braces put them in one
-- slot of a cluster. None has a TTL. All but the first two then have `2:`, which keeps them out of
-- reach of processes of format 1: see `scripts/migrate.lua`.
--
-- A script declares two keys: `meta`, and `absent`, which never exists. While a cluster moves the
-- slot, some keys are on each of two nodes, and a script would stop halfway on either. Neither node
-- starts a command that has several keys of a moving slot unless it holds them all, so `absent`
-- makes every script wait until the move is over.
--
-- A *subqueue* is a queue, a job name and any worker that the jobs are reserved for, as JSON.
-- A *gate set* is a job's gate keys, as JSON, or '' for none.
-- A *level* is 'j' for a top-level job and 's' for a step.
-- A *rank* is a job's priority and arrival, packed so that the best sorts first.
-- Sorted sets that hold ranks score everything 0, as no score could hold both numbers exactly.

local namespace = KEYS[1]:sub(1, -#'meta' - 1)
local prefix = namespace .. '2:'

-- No script can name a key without passing this check. The store may hold the ticket of a copy in
-- place of its format. That copy's scripts declare a third key, which is named after the ticket.
local expected = KEYS[3] and tonumber(KEYS[3]:sub(#namespace + 1)) or $FORMAT
local format = redis.call('HMGET', KEYS[1], 'version', 'migrating')
if (tonumber(format[1]) or $FORMAT) ~= expected or format[2] then
  error(redis.error_reply('FORMAT the store has been migrated or restored'))
end

local function family(name)
  return function(member) return prefix .. name .. member end
end

local function by_gating(name)
  return {ungated = prefix .. name .. 'ungated', gated = prefix .. name .. 'gated'}
end

return {
  meta = KEYS[1],                    -- hash: version, migrating, and counters such as seq
  wakeups = namespace .. 'wakeups',  -- Redis stream of the last wake-up, and also their channel
  hints = namespace .. 'hints',      -- not a key: the channel that tells waiters what to look at

  jobs = prefix .. 'jobs',           -- hash: id -> packed row
  documents = family('documents:'),  -- hash by kind (payload, result...): id -> text
  unique = prefix .. 'unique',       -- hash: unique key -> the last job to take it
  timers = prefix .. 'timers',       -- zset: id, by when it is due or reaches its deadline
  in_state = family('state:'),       -- zset by state: queue NUL name NUL level NUL seq id
  finished = family('finished:'),    -- zset by state: top-level id, by when it finished
  step_states = family('steps:'),    -- string by expansion id: a letter for each step's state

  nonempty = prefix .. 'nonempty',   -- zset: queues that have fronts, highest priority first
  fronts = by_gating('fronts:'),     -- zset: queue NUL rank subqueue
  front_of = by_gating('front-of:'), -- hash: subqueue -> its member of `fronts`
  ready = family('ready:'),          -- zset by subqueue and gate set: rank id, of queued jobs
  tree = family('tree:'),            -- zset by root: subqueue NUL gate set NUL rank id, likewise
  gate_sets = prefix .. 'gate-sets', -- hash: gate set -> its turn, and its lane in each subqueue
  lanes = family('lanes:'),          -- zset by gate ('' for open): subqueue NUL rank gate set
  gates = prefix .. 'gates',         -- hash: gate key -> packed level
  gate_keys = prefix .. 'gate-keys', -- zset: the same keys, in order
  holders = prefix .. 'holders',     -- zset: gate key NUL id NUL holder, for each slot taken
  refills = prefix .. 'refills',     -- zset: awaited throttle, or NUL target, by when it is due
  buckets = prefix .. 'buckets',     -- zset: throttle, by when its bucket is full again
  limits = prefix .. 'limits',       -- hash: target -> its packed settings
  line = family('line:'),            -- zset by ordered gate: place id, by when it joined
  lined_up = prefix .. 'lined-up',   -- hash: gates of ordered jobs, as JSON -> how many are queued

  queues = prefix .. 'queues',       -- hash: queue -> its settings, as JSON
  busy = prefix .. 'busy',           -- hash: queue -> how many of its jobs are claimed
  workers = prefix .. 'workers',     -- hash: worker -> its record, as JSON
  leases = prefix .. 'leases',       -- zset: worker, by when its lease runs out
  stopping = prefix .. 'stopping',   -- set: workers that were told to stop
  claims = family('claims:'),        -- set by worker: id
  names = family('names:'),          -- set by worker: its job names if they are many, NUL their id
  replies = prefix .. 'replies',     -- hash: worker -> what its last exchange gave it

  backlog = prefix .. 'backlog',     -- zset: roots with unfinished sweeps, in turn
  sweeps = family('sweeps:'),        -- list by root: packed sweep
  stages = prefix .. 'stages',       -- zset: stages that no sweep needs, by when last written
  stage = family('stage:'),          -- hash by stage: number -> chunk, number:attachment -> text,
                                     -- published, merged:position

  output = family('output:'),        -- hash by top-level job: position -> packed row
  emitted = family('emitted:'),      -- zset by step: the positions of its own rows there

  events = prefix .. 'events',       -- Redis stream: 0-number -> time, and events as JSON
  activity = prefix .. 'activity',   -- hash: minute:state -> jobs
  by_name = family('activity:'),     -- hash by minute: state:name -> jobs

  all = prefix .. '*',               -- not a key: the pattern of all but the first two
  blockers = prefix .. 'blockers',   -- hash, during a copy: id -> upstreams that it waits for

  kinds = prefix .. 'kinds',         -- set: the kinds that have documents
  named = family('named:'),          -- hash by kind: name -> its document's record, as JSON
  due = family('due:'),              -- zset by kind: name, by when it is due
  owned = prefix .. 'owned',         -- zset: id NUL kind NUL name, for each document of a job
  listed = function(kind, list)      -- zset by kind and list: name, by position
    return prefix .. 'listed:' .. kind .. ':' .. list
  end,
}
