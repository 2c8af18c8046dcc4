# A Rack application, made with Sinatra.

require "erb"
require "json"
require "sinatra/base"
require_relative "common"

class Shop < Sinatra::Base
  set :environment, :production
  set :views, __dir__

  helpers do
    # Its callers are the same in each request, and the response has them.
    def probe
      backtrace = callers
      burn(0.001)
      backtrace
    end
  end

  get("/items/:count") { erb :items, locals: { items: ["a & b"] * Integer(params[:count]) } }
  post("/echo") { JSON.generate(JSON.parse(request.body.read)) }
  get("/probe") { probe }
end
