#!lua flags=no-writes
-- In:  nothing
-- Out: an `Activity` for each minute and state, in no order

local fields, found = redis.call('HGETALL', require('keys').activity), {}
for at = 1, #fields, 2 do
  local minute, state = fields[at]:match('^(.*):(.*)$')
  found[#found + 1] = {minute, state, tonumber(fields[at + 1])}
end
return cjson.encode(found)
