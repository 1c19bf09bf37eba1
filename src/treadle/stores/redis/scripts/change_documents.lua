#!lua flags=allow-oom
-- Make each change that finds what it expects.
-- In:  changes (`DocumentChange`s), together, new_work, volatile?
-- Out: a change, of whether each is made

local call = require('call')
local enqueue = require('enqueue')
local events = require('events')
local jobs = require('jobs')
local named = require('named')
local writes = require('writes')
local args, given = call.args, call.given

local function owner_allows(change)
  local owner, token = jobs.get(change[$DocumentChange.owner]), given(change[$DocumentChange.token])
  if not owner then return false end
  if token and not (owner.state == 'running' and owner.token == token) then return false end
  if not given(change[$DocumentChange.result]) then return true end
  require('runs').catch_up(owner)
  return not owner.finished_at and owner.phase == 'prepare' and not owner.blockers
end

local function may_make(change, stored)
  local expected = given(change[$DocumentChange.expected])
  if expected ~= $ANY_REVISION and expected ~= stored.revision then return false end
  return not given(change[$DocumentChange.owner]) or owner_allows(change)
end

local function succeed(job, result)
  require('documents').set(job, 'result', result)
  require('lifecycle').finish(job, 'succeeded')
  if job.ends_run then require('runs').end_early(jobs.get(job.parent)) end
end

local function recount(job, crashes, suspicion)
  job.crashes, job.suspicion = crashes > 0 and crashes or nil, suspicion > 0 and suspicion or nil
  jobs.touch(job)
end

local function make(change, stored)
  local body, result = given(change[$DocumentChange.body]), given(change[$DocumentChange.result])
  local owner, list = given(change[$DocumentChange.owner]), given(change[$DocumentChange.list_name])
  named.remove(stored)
  if body then
    local position = given(change[$DocumentChange.position])
      or list == stored.list_name and stored.position
    named.add({
      kind = stored.kind, name = stored.name, revision = change[$DocumentChange.revision],
      due_at = given(change[$DocumentChange.due_at]), owner = owner, list_name = list,
      position = list and (position or writes.next('position')),
    }, body)
  end
  for _, event in ipairs(change[$DocumentChange.events]) do events.add(event) end
  if change[$DocumentChange.jobs][1] then enqueue.enqueue(change[$DocumentChange.jobs], 0) end
  if result then succeed(jobs.get(owner), result) end
  local deaths = given(change[$DocumentChange.deaths])
  if deaths then recount(jobs.get(owner), unpack(deaths)) end
end

local function make_together(changes)
  local stored = {}
  for i, change in ipairs(changes) do
    stored[i] = named.get(change[$DocumentChange.kind], change[$DocumentChange.name])
    if stored[i].revision == change[$DocumentChange.revision] then return true end
  end
  for i, change in ipairs(changes) do
    if not may_make(change, stored[i]) then return false end
  end
  for i, change in ipairs(changes) do make(change, stored[i]) end
  return true
end

if args.new_work then require('durability').check(args) end
local made, all_made = {}, args.together and make_together(args.changes)
for i, change in ipairs(args.changes) do
  made[i] = all_made or not args.together and make_together({change})
end
return require('transaction').reply(made)
