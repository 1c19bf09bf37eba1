-- Reading jobs with their documents, as many at a time as make a reply of bounded size.

local documents = require('documents')
local jobs = require('jobs')

local pages = {}

local MOST_BYTES = 8 * 2 ^ 20

-- The reply: how many of `ids` were dealt with, and `describe(job, texts)` for those that exist.
function pages.read(ids, kinds, describe)
  local found, found_ids, bytes, count = {}, {}, 0, 0
  jobs.load(ids)
  while count < #ids and bytes < MOST_BYTES do
    count = count + 1
    local job = jobs.get(ids[count])
    if job then
      found[#found + 1], found_ids[#found + 1] = job, job.id
      bytes = bytes + documents.weigh(job, kinds)
    end
  end
  local columns, texts = {}, {}
  for _, kind in ipairs(kinds) do columns[kind] = documents.fetch(kind, found_ids) end
  for i, job in ipairs(found) do
    for kind, column in pairs(columns) do texts[kind] = column[i] or cjson.null end
    found[i] = describe(job, texts)
  end
  return cjson.encode({count, found})
end

return pages
