-- Code that was not written for these tests: LuaJIT's own disassemblers.
local machine, bytecode = require("jit.dis_x64"), require("jit.bc")

local code = ("55 48 89 e5 41 57 48 83 ec 28 48 8b 47 10 f2 0f 10 04 c2 66 0f 2e c1 77 05 e8 00 01 00 00 " ..
  "49 c7 86 38 f1 ff ff 01 00 00 00 c5 f9 6f 44 24 10 48 c1 e0 11 41 ff 24 ee c3"):gsub("(%x%x) ?", function(hex)
  return string.char(tonumber(hex, 16))
end)

local function ignore() end

return function()
  machine.disass(code, 0x1000, ignore)
  bytecode.dump(bytecode.targets, { write = ignore, flush = ignore })
end
