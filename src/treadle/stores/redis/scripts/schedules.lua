#!lua flags=no-writes
-- Some schedules by name, or those that are due soon, or with neither the next page of all.
-- In:  names?, or within and limit, or cursor
-- Out: [the cursor to go on from, '0' at the end; `ScheduleRecord`s]

local call = require('call')
local keys = require('keys')
local args = call.args

local cursor, records = '0', {}
if args.cursor then
  local fields
  cursor, fields = unpack(redis.call('HSCAN', keys.schedules, args.cursor, 'COUNT', call.batch))
  for at = 2, #fields, 2 do records[#records + 1] = fields[at] end
else
  local names = args.names or call.up_to(keys.due, call.now + args.within, args.limit)
  for _, record in ipairs(call.spread('HMGET', keys.schedules, names)) do
    records[#records + 1] = record or nil
  end
end
return '["' .. cursor .. '",[' .. table.concat(records, ',') .. ']]'
