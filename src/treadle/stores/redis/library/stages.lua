-- A long list of jobs is uploaded to a *stage* in numbered chunks, where it has no effect. One
-- write then publishes the stage, which starts a sweep that inserts the chunks. From that write on,
-- every job of the list is certain to be inserted.
--
-- A list arrives as {items} if it is short, and otherwise as {stage, chunks}.

local call = require('call')
local keys = require('keys')
local sweeps = require('sweeps')

local stages = {}

local function is_published(stage)
  return redis.call('HEXISTS', keys.stage(stage), 'published') == 1
end

-- Note the time. `trim` drops the stage some time after it, unless it is published meanwhile.
function stages.leave(stage)
  redis.call('ZADD', keys.stages, call.now, stage)
end

-- Store a chunk, which is the script's first attachment, and the chunk's own, which follow.
function stages.upload(stage, number)
  if is_published(stage) then return end
  redis.call('HSET', keys.stage(stage), number, call.document(1))
  for i = 1, call.attachments - 1 do
    redis.call('HSET', keys.stage(stage), number .. ':' .. i, call.document(1 + i))
  end
  stages.leave(stage)
end

local function take_attachment(stage, chunk, number)
  local key, field = keys.stage(stage), chunk .. ':' .. number
  local text = redis.call('HGET', key, field)
  redis.call('HDEL', key, field)
  return text
end

function stages.drop(stage)
  redis.call('UNLINK', keys.stage(stage))
  redis.call('ZREM', keys.stages, stage)
end

function stages.abandon(stage)
  if not is_published(stage) then stages.drop(stage) end
end

-- Fail the script if a chunk of the list is missing. Call it before writing anything.
function stages.check(list)
  if not list.stage or is_published(list.stage) then return end
  for number = 1, list.chunks do
    if redis.call('HEXISTS', keys.stage(list.stage), number) == 0 then
      error(redis.error_reply('LOST part of an upload is gone, so none of it was stored'))
    end
  end
end

-- Mark the list's stage as published. Returns false if it already was.
function stages.publish(list)
  if not list.stage then return true end
  if redis.call('HSETNX', keys.stage(list.stage), 'published', 1) == 0 then return false end
  redis.call('ZREM', keys.stages, list.stage)
  return true
end

-- Give `take` each chunk, how many items came before it, and its number. True once none is left.
function stages.take_in(list, take)
  if list.items then
    sweeps.spend(#list.items)
    take(list.items, 0)
    return true
  end
  list.chunks_taken, list.items_taken = list.chunks_taken or 0, list.items_taken or 0
  if sweeps.budget > 0 then
    local key, number = keys.stage(list.stage), list.chunks_taken + 1
    local items = cjson.decode(redis.call('HGET', key, number))
    redis.call('HDEL', key, number)
    sweeps.spend(math.max(#items, sweeps.budget)) -- A chunk is full, of items or of bytes.
    take(items, list.items_taken, number)
    list.chunks_taken, list.items_taken = number, list.items_taken + #items
  end
  return list.chunks_taken == list.chunks
end

-- The sweep that enqueues the jobs on a stage. Any client's script may advance it, so the receipts
-- are left on the stage for the producer to fetch.
function stages.enqueue(sweep)
  local stage = sweep.list.stage
  local done = stages.take_in(sweep.list, function(new_jobs, first_position, chunk)
    for _, new in ipairs(new_jobs) do
      local payload = new[$NewJob.payload]
      if type(payload) == 'number' then
        new[$NewJob.payload] = take_attachment(stage, chunk, payload)
      end
    end
    local merged = require('enqueue').enqueue(new_jobs, first_position)
    if merged[1] then
      redis.call('HSET', keys.stage(stage), 'merged:' .. first_position, cjson.encode(merged))
    end
  end)
  if done then stages.leave(stage) end
  return done
end

return stages
