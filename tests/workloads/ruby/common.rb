# What the Ruby workloads share.

def gate
  return unless ENV["GATED"]

  $stdout.puts "gate 1"
  $stdout.flush
  $stdin.gets
end

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def add_up
  n = 0
  n += 1 while n < 5000
end

def burn(seconds = 0.07)
  stop = cpu_time + seconds
  add_up while cpu_time < stop
end

# The callers of the method that calls this, from the root.
def callers = caller_locations(2).reverse.map { |at| "#{at.label} (#{at.path}:#{at.lineno})" }.join(";")
