-- Commit some proposals, if the chain still ends where validation believes that it does.
-- KEYS: the head, the outbox, then each hash to change.
-- ARGV: the epoch and the number expected; how many outbox entries follow; for each of those its
-- id, pool, field and events; then lists of changes, each of which is [key, sets, deletes].
-- The lists are JSON and hold only strings, because cjson would round a number.
-- Returns 1 or 0, or the name of a key that is not a hash.

local head, outbox = KEYS[1], KEYS[2]
local link = redis.call('HMGET', head, 'epoch', 'number')
if (link[1] or '0') ~= ARGV[1] or (link[2] or '0') ~= ARGV[2] then
  return 0
end

-- A script that fails is not rolled back, so do all that can fail before the first write.
local first_list, lists = 4 + 4 * tonumber(ARGV[3]), {}
for i = first_list, #ARGV do
  lists[#lists + 1] = cjson.decode(ARGV[i])
end
redis.call('XLEN', outbox)
for i = 3, #KEYS do
  local length = redis.pcall('HLEN', KEYS[i])
  if type(length) == 'table' then
    return string.find(length.err, 'WRONGTYPE') and KEYS[i] or length
  end
end

-- unpack fails near 8,000 values. The slice is even, to keep each field with its value.
local SLICE = 4000
local function in_slices(command, key, values)
  for first = 1, #values, SLICE do
    redis.call(command, key, unpack(values, first, math.min(first + SLICE - 1, #values)))
  end
end

local bytes = 0
for i = 4, first_list - 1, 4 do
  redis.call('XADD', outbox, ARGV[i], 'pool', ARGV[i + 1], ARGV[i + 2], ARGV[i + 3])
  bytes = bytes + #ARGV[i + 3]
end
if bytes > 0 then
  redis.call('HINCRBY', head, 'outbox_bytes', bytes)
end
for _, changes in ipairs(lists) do
  for _, change in ipairs(changes) do
    in_slices('HSET', KEYS[change[1]], change[2])
    in_slices('HDEL', KEYS[change[1]], change[3])
  end
end
return 1
