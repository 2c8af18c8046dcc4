# Runs a third-party program, and at many points prints its stack and spins under a thread name.

require_relative "../ruby/common"

# Debian's gems are plain Ruby, which each version can run.
debians = Dir["/usr/share/rubygems-integration/all/gems/*/lib"].grep_v(%r{/(rake|racc)-[^/]*/lib})
$LOAD_PATH.push(*debians, "/usr/lib/ruby/vendor_ruby") unless RbConfig.ruby.start_with?("/usr/bin/")

NAME = File.open("/proc/thread-self/comm", "w")
ASKED, ASK = IO.pipe
POINTS = []

def probe
  POINTS << "point #{POINTS.size + 1} #{callers}"
  NAME.syswrite("p#{POINTS.size}")
  burn(0.001)
  NAME.syswrite("between")
  ASK.syswrite(".")
end

def sinatra
  require_relative "../ruby/shop"
  require "rack/mock"
  client = Rack::MockRequest.new(Shop)
  -> { [client.get("/items/30"), client.post("/echo", input: '{"a": [1, 2]}'), client.get("/none")] }
end

def rubocop
  require "rubocop"
  files = Dir["/usr/lib/ruby/3.1.0/{base64,delegate,find,ostruct,shellwords,timeout,tsort}.rb"]
  options = %w[--cache false --force-default-config --no-parallel --out /dev/null]
  -> { RuboCop::CLI.new.run([*options, files.rotate!.first]) < 2 or abort("RuboCop has failed") }
end

# Ruby has no timer but a thread, which would wait for the lock. So a process sends the signals.
timer = fork do
  ASK.close
  while ASKED.read(1)
    sleep(rand(0.0002..0.001))
    Process.kill(:USR1, Process.ppid)
  end
end
work = send(ARGV[0])
work.call
gate
wanted = Integer(ARGV[1])
trap(:USR1) { probe if POINTS.size < wanted }
ASK.syswrite(".")
work.call while POINTS.size < wanted
ASK.close
Process.wait(timer)
puts POINTS
