-- Commit one proposal, if the chain still ends where validation believes that it does.
-- KEYS: the head, the outbox, then each hash to change.
-- ARGV: the epoch and the number expected, the outbox entries, then the changes to each hash.
-- The lists are JSON and hold only strings, because cjson would round a number.

local head, outbox = KEYS[1], KEYS[2]
local link = redis.call('HMGET', head, 'epoch', 'number')
if (link[1] or '0') ~= ARGV[1] or (link[2] or '0') ~= ARGV[2] then
  return 0
end

-- A script that fails is not rolled back, so do all that can fail before the first write.
local entries, changes = cjson.decode(ARGV[3]), cjson.decode(ARGV[4])
redis.call('XLEN', outbox)
for i = 3, #KEYS do
  redis.call('HLEN', KEYS[i])
end

-- unpack fails near 8,000 values. The slice is even, to keep each field with its value.
local SLICE = 4000
local function in_slices(command, key, values)
  for first = 1, #values, SLICE do
    redis.call(command, key, unpack(values, first, math.min(first + SLICE - 1, #values)))
  end
end

for _, entry in ipairs(entries) do
  redis.call('XADD', outbox, entry[1], 'pool', entry[2], 'events', entry[3])
end
for i, change in ipairs(changes) do
  in_slices('HSET', KEYS[i + 2], change[1])
  in_slices('HDEL', KEYS[i + 2], change[2])
end
return 1
