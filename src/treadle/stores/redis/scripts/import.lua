#!lua
-- Store a page of a copy's records.
-- In:  part, records, page (its number, which rises with each call). A job is [its row, its
--      documents by kind]; any other record has its fields by name.
-- Out: null

local call = require('call')
local documents = require('documents')
local events = require('events')
local gates = require('gates')
local jobs = require('jobs')
local keys = require('keys')
local states = require('states')
local writes = require('writes')
local args, given, exact, put = call.args, call.given, call.exact, writes.put

if args.page <= tonumber(redis.call('HGET', keys.meta, 'imported') or 0) then return 'null' end

-- A resume needs the `blockers` of finished steps, which the other stores let go out of date. So
-- each step that its dependents still wait for adds one to theirs. Steps come in any order, and the
-- counts of those that are yet to come are kept in `keys.blockers`.
local function count_blockers(step)
  if step.finished_at then step.blockers = tonumber(redis.call('HGET', keys.blockers, step.id)) end
  if states.passes(step) and not (step.claimed or step.pending) then return end
  local ids = require('runs').dependents_of(step, 0, math.huge)
  jobs.load(ids)
  for _, id in ipairs(ids) do
    local dependent = jobs.get(id)
    if not dependent then
      redis.call('HINCRBY', keys.blockers, id, 1)
    elseif dependent.finished_at then
      dependent.blockers = (dependent.blockers or 0) + 1
      jobs.touch(dependent)
    end
  end
end

local parts = {}

function parts.jobs(record)
  local job, row, texts = require('rows').blank(call.now), record[1], record[2]
  for field, value in pairs(row) do job[field] = value end
  job.unique, job.slots = row.unique_key, nil
  jobs.add(job)
  for kind, text in pairs(texts) do documents.set(job, kind, text) end
  for _, slot in ipairs(row.slots or {}) do
    gates.take_slot(job, {slot[$Slot.key], slot[$Slot.size]}, slot[$Slot.holder])
  end
  if job.claimed then
    put('SADD', keys.claims(job.worker), job.id)
    writes.increment(keys.busy, job.queue, 1)
  end
  if row.took_key then require('enqueue').take_key(job) end
  if job.place then require('lines').stand(job, row.joined_at) end
  if job.parent then count_blockers(job) end
end

function parts.limits(settings)
  local target = settings.target
  settings.target = nil
  for field, value in pairs(settings) do settings[field] = given(value) end
  require('steering').put(target, settings)
  if settings.wake_at then put('ZADD', keys.refills, exact(settings.wake_at), '\0' .. target) end
end

function parts.buckets(bucket)
  local level = gates.change(bucket.key)
  level.size, level.interval = bucket.size, bucket.interval
  level.full_at, level.opens_at = bucket.full_at, bucket.opens_at
end

function parts.output(row)
  local step = given(row.step)
  require('output').put(row.root, row.position, row.job, step, row.body, row.of_existing_step)
end

function parts.activity(tally)
  local minute = exact(tally.minute)
  writes.increment(keys.activity, minute .. ':' .. tally.state, tally.jobs)
  if tally.name ~= '' then
    writes.increment(keys.by_name(minute), tally.state .. ':' .. tally.name, tally.jobs)
  end
end

function parts.events(moment)
  events.write(exact(moment.time), cjson.encode(moment.events))
end

for _, record in ipairs(args.records) do parts[args.part](record) end
put('HSET', keys.meta, 'imported', args.page)
require('transaction').commit()
return 'null'
