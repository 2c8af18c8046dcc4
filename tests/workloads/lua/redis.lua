-- A script for Redis. The test knows lines by their comments.
local function price(count)
  local cents = 0
  for index = 1, count do cents = (cents * 31 + index) % 9973 end -- price
  return cents
end

local function store(cents)
  for _ = 1, 200 do redis.call("SET", "total", cents) end -- store
end

local function total()
  local cents = price(3000) -- to price
  store(cents) -- to store
end

for _ = 1, tonumber(ARGV[1]) do total() end -- to total
