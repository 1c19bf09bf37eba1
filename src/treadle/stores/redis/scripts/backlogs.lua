#!lua flags=no-writes
-- The next page of the jobs that are queued behind gates: in lanes, or with `ordered` in lines.
-- In:  cursor (of HSCAN), ordered
-- Out: [the next cursor, for each backlog [what tells it from the others, its gates, its jobs]]

local call = require('call')
local keys = require('keys')
local lanes = require('lanes')
local ready = require('ready')

local source = call.args.ordered and keys.lined_up or keys.gate_sets
local cursor, page = unpack(redis.call('HSCAN', source, call.args.cursor, 'COUNT', call.batch))

local found = {}
for i = 1, #page, 2 do
  if call.args.ordered then
    found[#found + 1] = {page[i], cjson.decode(page[i]), tonumber(page[i + 1])}
  else
    for subqueue in pairs(lanes.gate_set(page[i]).lanes) do
      local first, lane = ready.first_job(ready.open(subqueue, page[i], 1)), subqueue .. page[i]
      if first and not first.place then
        found[#found + 1] = {lane, first.gates, redis.call('ZCARD', keys.ready(lane))}
      end
    end
  end
end
return cjson.encode({cursor, found})
