-- A job's documents, such as its payload and its result. They are kept apart from its row, so that
-- moving a job never copies them.

local call = require('call')
local jobs = require('jobs')
local keys = require('keys')
local writes = require('writes')

local LARGE = 1024
local documents = {LARGE = LARGE}

local KINDS = {
  'payload', 'options', 'plan', 'result', 'error', 'failures_by_policy', 'progress', 'logs',
  'history',
  'upstreams',
}

local unsaved = {} -- kind -> id -> text, or false to remove it

-- Set one of a job's documents, or remove it if `text` is nil.
function documents.set(job, kind, text)
  local texts = unsaved[kind]
  if not texts then
    texts = {}
    unsaved[kind] = texts
  end
  texts[job.id] = text or false
  local size = text and #text > LARGE and #text or nil
  if size ~= (job.bulk and job.bulk[kind]) then
    job.bulk = job.bulk or {}
    job.bulk[kind] = size
    jobs.touch(job)
  end
end

function documents.remove_all(job)
  for _, kind in ipairs(KINDS) do documents.set(job, kind, nil) end
end

function documents.get(job, kind)
  local text = unsaved[kind] and unsaved[kind][job.id]
  if text == nil then text = redis.call('HGET', keys.documents(kind), job.id) end
  return text or nil
end

-- For each id its saved text, or false.
function documents.fetch(kind, ids)
  local key = keys.documents(kind)
  return ids[1] and redis.call('EXISTS', key) == 1 and call.spread('HMGET', key, ids) or {}
end

-- The total size of a job's documents of these kinds. Those of up to `LARGE` bytes count as zero.
function documents.weigh(job, kinds)
  if not job.bulk then return 0 end
  local bytes = 0
  for _, kind in ipairs(kinds) do bytes = bytes + (job.bulk[kind] or 0) end
  return bytes
end

function documents.save()
  for kind, texts in pairs(unsaved) do
    local key = keys.documents(kind)
    for id, text in pairs(texts) do
      if text then writes.put('HSET', key, id, text) else writes.put('HDEL', key, id) end
    end
  end
  unsaved = {}
end

return documents
