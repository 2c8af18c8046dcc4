-- Code that was not written for these tests: luacheck, which Debian installs for 5.1.
package.path = package.path .. ";/usr/share/lua/5.1/?.lua;/usr/share/lua/5.1/?/init.lua"
local check = require("luacheck.check")

local function work()
  assert(#check("local a, b = 1\nif a then return c .. b end\n").warnings > 0)
end

work()
return work
