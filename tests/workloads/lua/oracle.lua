-- Asks debug.getinfo for the stack at every bytecode and every call of some work.
local oracle = {}

local seen, last, active = {}, {}, {}
local makers = jit and {} or { create = coroutine.create, wrap = coroutine.wrap }
local own = debug.getinfo(1, "S").source

local function frames(level)
  local found = {}
  for depth = level, 1000 do
    local info = debug.getinfo(depth, "nSl")
    if not info then return table.concat(found) end
    if info.source:find("^[@=]") and info.what ~= "C" and info.currentline > 0 then
      local file = info.source:sub(2)
      local called = info.name ~= "?" and info.name
      local name = info.what == "main" and "main chunk" or called or file .. ":" .. info.linedefined
      table.insert(found, 1, (";%s (%s:%d)"):format(name, file, info.currentline))
    end
  end
end

-- A coroutine's stack goes on in the one that resumed it, which waits where it was last seen.
local function resumer(coroutine)
  for depth = 1, #active + 1 do
    if active[depth] == coroutine or not active[depth] then
      for deeper = #active, depth + 1, -1 do active[deeper] = nil end
      active[depth] = coroutine
      return last[active[depth - 1]] or ""
    end
  end
end

-- Notes every stack from now on. `is_flat` is for a host that resumes all coroutines itself.
function oracle.start(is_flat)
  local function note()
    local running = coroutine.running() or "main"
    last[running] = (is_flat and "" or resumer(running)) .. frames(3)
    seen[last[running]] = true
  end
  debug.sethook(note, "c", 1)
  -- In PUC Lua each coroutine has a hook of its own.
  for name, original in pairs(makers) do
    coroutine[name] = function(body)
      return original(function(...)
        debug.sethook(note, "c", 1)
        return body(...)
      end)
    end
  end
end

-- Gives a line for each stack.
function oracle.stop()
  debug.sethook()
  for name, original in pairs(makers) do coroutine[name] = original end
  local lines = {}
  for stack in pairs(seen) do
    if not stack:find(own:sub(2), 1, true) then lines[#lines + 1] = "stack " .. stack:sub(2) .. "\n" end
  end
  return table.concat(lines)
end

return oracle
