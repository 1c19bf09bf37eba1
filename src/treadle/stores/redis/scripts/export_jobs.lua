#!lua flags=no-writes
-- Whole jobs, for a copy.
-- In:  ids, kinds (of documents)
-- Out: [how many of the ids were dealt with, for each that exists: the fields of `WholeJob` that
--      are not documents, as JSON text, and then its documents]

local call = require('call')
local keys = require('keys')
local kinds = call.args.kinds

local function row_of(job)
  local row = {}
  for field, value in pairs(job) do row[field] = value or nil end
  row.unique_key, row.unique, row.bulk = job.unique, nil, nil
  row.took_key = job.unique and redis.call('HGET', keys.unique, job.unique[$Unique.key]) == job.id
  row.joined_at = job.place and require('lines').joined_at(job)
  row.has_output = (job.output_size or job.size) and redis.call('EXISTS', keys.output(job.id)) == 1
  for _, slot in ipairs(job.slots or {}) do -- Format 1 kept only the gate's last size.
    slot[$Slot.size] = slot[$Slot.size] or require('gates').level(slot[$Slot.key]).size
  end
  return cjson.encode(call.all_exact(row))
end

return require('pages').read(call.args.ids, kinds, function(job, texts)
  local found = {row_of(job)}
  for i, kind in ipairs(kinds) do found[i + 1] = texts[kind] end
  return found
end)
