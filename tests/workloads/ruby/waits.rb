# Two threads that wait until there is a line to read.

class Worker
  def listen = $stdin.gets
  def wait(queue) = queue.pop
end

queue = Queue.new
threads = [Thread.new { Worker.new.wait(queue) }, Thread.new { Worker.new.listen }]
Thread.pass until threads.all?(&:stop?)
$stdout.syswrite("gate 1\n")
threads.last.join
