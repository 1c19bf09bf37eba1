-- Reading a sorted set of ranks from its front, in pages that grow. A cursor goes on from the last
-- member that it read, so it does not mind members being removed.

local call = require('call')

local cursors = {}

local LARGEST_PAGE, NO_PAGE = 1000, {}

-- The members that begin with `prefix`, which is empty or ends in NUL. `on_page` sees each page
-- before it is used, along with the cursor.
function cursors.open(key, prefix, page_size, on_page)
  return {
    key = key, from = '[' .. prefix, to = prefix == '' and '+' or '(' .. prefix:sub(1, -2) .. '\1',
    prefix = prefix, page = NO_PAGE, at = 1, page_size = page_size, exhausted = false,
    on_page = on_page, ids = false,
  }
end

function cursors.peek(cursor)
  if not cursor.page[cursor.at] and not cursor.exhausted then
    local size = cursor.page_size
    if cursor.page[1] then
      size = 2 * size
      cursor.from, cursor.page_size = '(' .. cursor.page[#cursor.page], size
    end
    if size > LARGEST_PAGE then size = LARGEST_PAGE end
    local most = call.exact(size)
    local page = redis.call('ZRANGEBYLEX', cursor.key, cursor.from, cursor.to, 'LIMIT', '0', most)
    cursor.page, cursor.at, cursor.exhausted = page, 1, #page < size
    if cursor.on_page then cursor.on_page(page, cursor) end
  end
  return cursor.page[cursor.at]
end

-- Move past what `peek` gave.
function cursors.skip(cursor)
  cursor.at = cursor.at + 1
end

function cursors.pop(cursor)
  local member = cursors.peek(cursor)
  if member then cursor.at = cursor.at + 1 end
  return member
end

-- The distinct parts of members that follow `prefix`, up to the next NUL. Each costs one command.
function cursors.branches(key, prefix, most)
  local range, found = cursors.open(key, prefix, 1), {}
  while #found < most do
    local member = redis.call('ZRANGEBYLEX', key, range.from, range.to, 'LIMIT', '0', '1')[1]
    if not member then break end
    local branch = member:match('^%Z*', #prefix + 1)
    found[#found + 1], range.from = branch, '[' .. prefix .. branch .. '\1'
  end
  return found
end

return cursors
