-- A binary heap in a list. The first entry has the highest `priority`, then the lowest `turn`,
-- then the lowest `seq`.

local heap = {}

local function before(a, b)
  if a.priority ~= b.priority then return a.priority > b.priority end
  if a.turn ~= b.turn then return a.turn < b.turn end
  return a.seq < b.seq
end

local function rise(list, entry, at)
  while at > 1 do
    local above = (at - at % 2) / 2
    if not before(entry, list[above]) then break end
    list[at], at = list[above], above
  end
  list[at] = entry
end

function heap.push(list, entry)
  rise(list, entry, #list + 1)
end

-- Put the first entry in its place, after it has changed. That is usually near the bottom, so the
-- way down is cleared first, which takes half as many comparisons.
function heap.sink(list)
  local entry, at, below = list[1], 1, 2
  while list[below] do
    local right = list[below + 1]
    if right and before(right, list[below]) then below = below + 1 end
    list[at], at, below = list[below], below, 2 * below
  end
  rise(list, entry, at)
end

function heap.pop(list)
  local last = table.remove(list)
  if list[1] then
    list[1] = last
    heap.sink(list)
  end
end

return heap
