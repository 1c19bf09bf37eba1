#!lua flags=no-writes
-- What became of the jobs on a stage, once its sweep is done.
-- In:  stage
-- Out: for some of its chunks, what `enqueue` would have given

local fields = redis.call('HGETALL', require('keys').stage(require('call').args.stage))
if not fields[1] then return redis.error_reply('LOST the receipts of an upload are gone') end

local chunks = {}
for at = 1, #fields, 2 do
  if fields[at]:find('^merged:') then chunks[#chunks + 1] = fields[at + 1] end
end
return '[' .. table.concat(chunks, ',') .. ']'
