-- Works, sleeps or takes memory in a trace, in two functions that exist only in its snapshots.
local ffi = require("ffi")
ffi.cdef([[
  int usleep(unsigned microseconds);
  size_t strlen(const char *text);
  void *malloc(size_t count);
  void *memset(void *bytes, int value, size_t count);
]])
local C, mode, text, kept = ffi.C, arg[1], ("x"):rep(2 ^ 20), {}

local function inner(round, amount)
  if round < 0 then error("no such round") end
  local result
  if mode == "wall" then
    result = C.usleep(amount * 2000)
  elseif mode == "memory" then
    result = C.memset(C.malloc(2 ^ 18), 1, amount * 2 ^ 18) == nil and -1 or 0
  else
    result = tonumber(C.strlen(text))
  end
  if result < -1 then error("no such result") end
  kept.last = result
end

local function outer(round, amount)
  inner(round, amount)
  kept.round = round
end

local function rounds(amount)
  for round = 1, 256 do outer(round, amount) end
end

rounds(0)
assert(require("jit.util").traceinfo(1))
print("gate 1")
io.flush()
io.read()
repeat rounds(1) until mode ~= "cpu" or os.clock() > 0.3
if mode == "memory" then
  print("gate 2")
  io.flush()
  io.read()
end
