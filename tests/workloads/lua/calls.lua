-- Short calls of every kind, so that most samples fall between two functions.
local ffi = jit and require("ffi")
if ffi then ffi.cdef([[
  void qsort(void *items, size_t count, size_t size, int (*compare)(const int *, const int *));
  int atoi(const char *text);
]]) end

local function fibonacci(n)
  if n < 2 then return n end
  return fibonacci(n - 1) + fibonacci(n - 2)
end

local function sum(...)
  local total = 0
  for index = 1, select("#", ...) do
    total = total + select(index, ...)
  end
  return total, total % 7
end

local function clamp(value)
  if value > 20 then
    return 20
  end
  return math.floor(value + math.sin(value))
end

local Money = {}
Money.__index = function(_, key) return #key end
Money.__add = function(a, b) return setmetatable({ cents = a.cents + b.cents }, Money) end
Money.__lt = function(a, b) return a.cents < b.cents end
Money.__call = function(self, times) return self.cents * times end

local Cart = {}

function Cart.total(count)
  local total, coin = setmetatable({ cents = 0 }, Money), setmetatable({ cents = 5 }, Money)
  for index = 1, count do
    total = total + coin
    if coin < total then total.cents = total(1) + clamp(index) + total.missing end
  end
  return total
end

function Cart:label(count)
  local parts = {}
  for index = 1, count do
    parts[index] = ("item %d"):format(index):upper():sub(2) .. (ffi and ffi.C.atoi("12") or 12)
  end
  for _, part in ipairs(parts) do self[part] = nil end
  for key in pairs(Money) do next(Money, key) end
  return (table.concat(parts):gsub("%d", function(digit) return digit + 1 end))
end

local function upto(limit)
  return function(_, at)
    if at < limit then return at + 1 end
  end, nil, 0
end

local function produce(count)
  for index in upto(count) do
    coroutine.yield(sum(index, 1, 2))
  end
end

local function consume(count)
  local outer = coroutine.wrap(function()
    local inner = coroutine.create(produce)
    while select(2, coroutine.resume(inner, count)) do coroutine.yield(true) end
  end)
  while outer() do end
end

local numbers, list = ffi and ffi.new("int[24]"), {}
local compare = ffi and ffi.cast("int (*)(const int *, const int *)", function(a, b)
  return clamp(a[0]) - clamp(b[0])
end)

local function sort_in_c()
  for index = 0, 23 do numbers[index] = index * 7 % 24 end
  ffi.C.qsort(numbers, 24, 4, compare)
end
if jit then jit.off(sort_in_c) end

local function sort_in_lua()
  for index = 1, 24 do list[index] = index * 7 % 24 end
  table.sort(list, function(a, b) return clamp(a) < clamp(b) end)
end

return function()
  fibonacci(9)
  for index = 1, 30 do
    pcall(sum, index, 2, 3)
  end
  Cart.total(40)
  Cart:label(12)
  consume(20)
  if ffi then sort_in_c() end
  sort_in_lua()
end
