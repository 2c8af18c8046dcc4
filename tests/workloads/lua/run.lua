-- Prints every stack that a module's function can have, and then repeats it for some CPU seconds.
package.path = arg[0]:gsub("run%.lua$", "?.lua;") .. package.path
local oracle, work, seconds = require("oracle"), (require(arg[1])), tonumber(arg[2])

local function gate(text)
  io.write(text)
  io.flush()
  io.read()
end

local function repeat_until(time)
  repeat
    work()
  until os.clock() > time
end

local is_compiling = jit and jit.status()
if jit then jit.off() end
for _, is_noted in ipairs({ true, false }) do
  if is_noted then oracle.start() end
  repeat_until(is_noted and 0 or os.clock() + seconds)
  if is_noted then
    gate(oracle.stop() .. "gate 1\n")
    if is_compiling then jit.on() end
  end
end
gate("gate 2\n")
