-- Reading jobs with their documents, as many at a time as make a reply of bounded size.

local documents = require('documents')
local jobs = require('jobs')

local pages = {}

local MOST_BYTES = 8 * 2 ^ 20

-- Read jobs until the reply is full. It has how many of `ids` were dealt with, and what
-- `describe(job, texts)` gives for each that exists. A document for which `leave_out(job, kind)` is
-- true is not read. Large documents follow the reply unescaped, and {large = a position among them}
-- stands for each.
function pages.read(ids, kinds, describe, leave_out)
  local found, fields, bytes, count = {}, {}, 0, 0
  for _, kind in ipairs(kinds) do fields[kind] = {} end
  jobs.load(ids)
  while count < #ids and bytes < MOST_BYTES do
    count = count + 1
    local job = jobs.get(ids[count])
    if job then
      found[#found + 1] = job
      bytes = bytes + documents.weigh(job, kinds)
      for kind, list in pairs(fields) do
        local unwanted = leave_out and leave_out(job, kind)
        list[#found] = unwanted and '' or job.id
        if unwanted then bytes = bytes - job.bulk[kind] end
      end
    end
  end
  local columns, texts, large = {}, {}, {}
  for _, kind in ipairs(kinds) do columns[kind] = documents.fetch(kind, fields[kind]) end
  for i, job in ipairs(found) do
    for kind, column in pairs(columns) do
      texts[kind] = column[i] or cjson.null
      if column[i] and job.bulk and job.bulk[kind] then
        texts[kind] = {large = #large}
        large[#large + 1] = column[i]
      end
    end
    found[i] = describe(job, texts)
  end
  return {cjson.encode({count, found}), large}
end

return pages
