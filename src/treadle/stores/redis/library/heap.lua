-- A binary heap in a list. The first entry has the highest `priority`, then the lowest `turn`,
-- then the lowest `seq`.

local heap = {}

local function before(a, b)
  if a.priority ~= b.priority then return a.priority > b.priority end
  if a.turn ~= b.turn then return a.turn < b.turn end
  return a.seq < b.seq
end

function heap.push(list, entry)
  local at = #list + 1
  while at > 1 do
    local above = (at - at % 2) / 2
    if not before(entry, list[above]) then break end
    list[at], at = list[above], above
  end
  list[at] = entry
end

-- Put the first entry in its place, after it has changed.
function heap.sink(list)
  local entry, at = list[1], 1
  while list[2 * at] do
    local below = 2 * at
    if list[below + 1] and before(list[below + 1], list[below]) then below = below + 1 end
    if not before(list[below], entry) then break end
    list[at], at = list[below], below
  end
  list[at] = entry
end

function heap.pop(list)
  local last = table.remove(list)
  if list[1] then
    list[1] = last
    heap.sink(list)
  end
end

return heap
