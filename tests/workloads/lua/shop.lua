-- The handlers of a site in nginx, which work through lua-resty-core.
local shop = {}

local function price(name, count)
  local cents = 0
  for index = 1, count do
    cents = (cents * 31 + name:byte(index % #name + 1)) % 9973
  end
  return cents
end

local function line(name, count)
  local stock = ngx.shared.stock
  stock:set(name, count)
  local encoded = ngx.encode_base64(ngx.md5(name .. stock:get(name)))
  return ("<li>%s %d %s</li>"):format(ngx.escape_uri(name), price(name, count), encoded)
end

local function render(count)
  local lines = {}
  for index = 1, count do
    lines[index] = line("item " .. index % 10, 40)
  end
  return (table.concat(lines))
end

function shop.page()
  ngx.header["X-Shop"] = ngx.var.uri
  local thread = ngx.thread.spawn(render, 10)
  local page = render(tonumber(ngx.req.get_uri_args().count))
  ngx.say(page, select(2, ngx.thread.wait(thread)))
end

local text = ("a few words of text "):rep(5000)

-- PCRE compiles this to code that has no unwind information.
function shop.search()
  ngx.say(ngx.re.find(text, [[(\w+ ){4}\d]], "jo") or "none")
end

return shop
