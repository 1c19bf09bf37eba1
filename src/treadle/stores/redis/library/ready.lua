-- Queued jobs are in a *ready set* for each subqueue and gate set, by priority and then arrival.
-- A step is also in its root's tree, for a worker that serves one run alone.

local jobs = require('jobs')
local keys = require('keys')
local rows = require('rows')
local states = require('states')
local subqueues = require('subqueues')
local writes = require('writes')

local ready = {}

local RANK, RANK_SIZE = '>I4I6', 10 -- as `rows.in_ready_set` packs it
local TOP_PRIORITY, put = rows.TOP_PRIORITY, writes.put
local unpack_rank = struct.unpack

function ready.gate_set(job)
  if not (job.gates and states.ATTEMPT_PHASES[job.phase]) then return '' end
  local gate_keys = {}
  for i, gate in ipairs(job.gates) do gate_keys[i] = gate[$Gate.key] end
  return cjson.encode(gate_keys)
end

local function whereabouts(job)
  local subqueue, gate_set = subqueues.of(job), ready.gate_set(job)
  return subqueue, gate_set, subqueue.ready_key .. gate_set, rows.in_ready_set(job)
end

local function in_tree(subqueue, gate_set, member)
  return subqueue.id .. '\0' .. gate_set .. '\0' .. member
end

-- Whether the job must be first in a line before it may start.
function ready.is_ordered(job)
  return job.gates and job.gates[1][$Gate.ordered] and states.ATTEMPT_PHASES[job.phase]
end

function ready.has(job)
  local _, _, key, member = whereabouts(job)
  return redis.call('ZSCORE', key, member)
end

function ready.add(job)
  local subqueue, gate_set, key, member = whereabouts(job)
  put('ZADD', key, '0', member)
  if job.root then put('ZADD', keys.tree(job.root), '0', in_tree(subqueue, gate_set, member)) end
  return subqueue.id, gate_set
end

function ready.remove(job)
  local subqueue, gate_set, key, member = whereabouts(job)
  put('ZREM', key, member)
  if job.root then put('ZREM', keys.tree(job.root), in_tree(subqueue, gate_set, member)) end
end

-- Returns the job's subqueue and gate set, or nothing if it is left to its line to `add` the job.
function ready.join(job)
  job.is_ready = true
  if not (job.gates and ready.is_ordered(job)) then return ready.add(job) end
  writes.increment(keys.lined_up, cjson.encode(job.gates), 1)
end

function ready.leave(job)
  job.is_ready = false
  ready.remove(job)
  if job.gates and ready.is_ordered(job) then
    writes.increment(keys.lined_up, cjson.encode(job.gates), -1)
  end
end

-- Load the jobs of a page. The last of a full one is there to tell the rank that follows.
local function load_page(page, cursor)
  local ids, start = {}, #cursor.prefix + RANK_SIZE + 1
  for i = 1, cursor.exhausted and #page or #page - 1 do ids[i] = page[i]:sub(start) end
  if ids[2] then jobs.load(ids) end
  cursor.ids = ids
end

-- A cursor over a ready set, or over the part of it that is below `root`.
function ready.open(subqueue, gate_set, page_size, root)
  local key, prefix = keys.ready(subqueue .. gate_set), ''
  if root then key, prefix = keys.tree(root), subqueue .. '\0' .. gate_set .. '\0' end
  return require('cursors').open(key, prefix, page_size, load_page)
end

-- A cursor that gives just this job.
function ready.only(job)
  return {page = {rows.in_ready_set(job)}, ids = {job.id}, prefix = '', at = 1, exhausted = true}
end

-- The priority and seq of a cursor's next job, if it has one.
function ready.first_rank(cursor)
  local member = cursor.page[cursor.at] or require('cursors').peek(cursor)
  if not member then return end
  local below_top, seq = unpack_rank(RANK, member, #cursor.prefix + 1)
  return TOP_PRIORITY - below_top, seq
end

function ready.first_job(cursor)
  local member = cursor.page[cursor.at] or require('cursors').peek(cursor)
  return member and jobs.get(cursor.ids[cursor.at] or member:sub(#cursor.prefix + RANK_SIZE + 1))
end

-- Remove all that a cursor over a whole ready set has passed, in one command.
function ready.remove_passed(cursor)
  local member = require('cursors').peek(cursor)
  redis.call('ZREMRANGEBYLEX', cursor.key, '-', member and '(' .. member or '+')
end

return ready
