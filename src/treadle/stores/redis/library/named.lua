-- Documents that are stored by themselves, under a kind and a name. Each is kept as the JSON of its
-- `DocumentRecord` without the kind. Format 1's schedules end after `due_at`.

local call = require('call')
local keys = require('keys')

local named = {}

local given, exact = call.given, call.exact

function named.get(kind, name)
  local stored = redis.call('HGET', keys.named(kind), name)
  if not stored then return {kind = kind, name = name} end
  local _, revision, _, due_at, owner, list_name, position = unpack(cjson.decode(stored))
  return {
    kind = kind, name = name, revision = revision, due_at = given(due_at), owner = given(owner),
    list_name = given(list_name), position = tonumber(position),
  }
end

local function ownership(document)
  return document.owner .. '\0' .. document.kind .. '\0' .. document.name
end

-- Remove a document that `get` gave, if there was one.
function named.remove(document)
  local kind, name = document.kind, document.name
  if not document.revision then return end
  redis.call('HDEL', keys.named(kind), name)
  if redis.call('EXISTS', keys.named(kind)) == 0 then redis.call('SREM', keys.kinds, kind) end
  if document.due_at then redis.call('ZREM', keys.due(kind), name) end
  if document.owner then redis.call('ZREM', keys.owned, ownership(document)) end
  if document.list_name then redis.call('ZREM', keys.listed(kind, document.list_name), name) end
end

function named.add(document, body)
  local kind, name, null = document.kind, document.name, cjson.null
  redis.call('SADD', keys.kinds, kind)
  redis.call('HSET', keys.named(kind), name, cjson.encode({
    name, document.revision, body, exact(document.due_at), document.owner or null,
    document.list_name or null, exact(document.position),
  }))
  if document.due_at then redis.call('ZADD', keys.due(kind), exact(document.due_at), name) end
  if document.owner then redis.call('ZADD', keys.owned, 0, ownership(document)) end
  if document.list_name then
    redis.call('ZADD', keys.listed(kind, document.list_name), exact(document.position), name)
  end
end

local any_owned

function named.remove_owned(job)
  if any_owned == nil then any_owned = redis.call('EXISTS', keys.owned) == 1 end
  if not any_owned then return end
  local from, to = '[' .. job.id .. '\0', '(' .. job.id .. '\1'
  for _, member in ipairs(redis.call('ZRANGEBYLEX', keys.owned, from, to)) do
    named.remove(named.get(member:match('%z(%Z*)%z(.*)')))
  end
end

return named
