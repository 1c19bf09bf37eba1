-- Bringing Redis up to date with what a script has done in memory.

local documents = require('documents')
local events = require('events')
local fronts = require('fronts')
local jobs = require('jobs')
local life = require('lifecycle')
local ready = require('ready')
local writes = require('writes')

local transaction = {}

local function make_ready(changed)
  for i = 1, #changed do
    local job = changed[i]
    if job.state == 'queued' and not job.is_ready then
      local subqueue, gate_set = ready.join(job)
      if gate_set == '' then
        fronts.raise('ungated', subqueue, job.priority, 0, job.seq)
      elseif gate_set then
        require('lanes').join(subqueue, gate_set, job)
      else
        require('lines').join(job)
      end
    end
  end
end

local function save_gates()
  local gates, lanes = require('gates'), require('lanes')
  for key in pairs(gates.take_freed()) do lanes.reopen(key) end
  lanes.save()
  gates.save()
end

-- A module that has not been loaded has nothing to save, and loading it would cost time.
local function prepare()
  if life.resting[1] then require('runs').pass_on() end
  make_ready(jobs.take_fresh())
  if loaded.lines then require('lines').save() end
  if loaded.gates then save_gates() end
  fronts.save()
  documents.save()
end

-- Save all that the next part of the script may read. Jobs' rows are read from memory, so they wait
-- for `commit`.
function transaction.sync()
  prepare()
  writes.flush()
end

-- Save everything. Returns the JSON of each batch of events, and the number of the first.
function transaction.commit()
  prepare()
  for _, job in ipairs(life.queued) do
    if job.state == 'queued' then events.wake_workers = true end
  end
  jobs.save()
  local recorded, first = events.save()
  writes.flush()
  return recorded, first
end

-- Commit, and make the reply of a *change*: first the value and the roots whose backlogs this
-- script began, and then each batch of events. A script's header calls this "a change, of" its
-- value.
function transaction.reply(value)
  local recorded = transaction.commit()
  if value == nil then value = cjson.null end
  return {cjson.encode({value, loaded.sweeps and loaded.sweeps.begun or {}}), unpack(recorded)}
end

return transaction
