-- Prints its own stack, and stays on that line for good.

local function show(level)
  local frames = {}
  while debug.getinfo(level) do
    local info = debug.getinfo(level, "nSl")
    local file = info.source:sub(2)
    local name = info.what == "main" and "main chunk" or info.name or file .. ":" .. info.linedefined
    if info.what ~= "C" then
      table.insert(frames, 1, ("%s (%s:%d)"):format(name, file, info.currentline))
    elseif info.name then
      table.insert(frames, 1, name)
    end
    level = level + 1
  end
  io.write("stack ", table.concat(frames, ";"), "\n")
  io.flush()
end

local function stay(...)
  local n = 0 show(2) while n >= 0 do n = n % 1000 + 1 end
end

local Cart = setmetatable({}, { __index = function() stay(1, 2) end })

function Cart:price()
  return self.missing + 1
end

function checkout(items)
  table.sort(items, function() Cart:price() end)
end

assert(pcall(function() checkout({ 1, 2 }) end))
