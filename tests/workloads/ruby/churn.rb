# Calls, returns, raises, switches fibers and replaces code as fast as it can. Each method has one caller.

require_relative "common"

class Left
  def one = two + three
  def two = [1, 2].sum { |n| n + four }
  def three = 3
  def four = 4
end

class Right
  def five = six
  def six = catch(:out) { seven }
  def seven = throw(:out, 7)

  def eight
    nine
  rescue StopIteration
    8
  end

  def nine = raise(StopIteration, "", [])
end

def parked = Fiber.yield
def in_fiber = (parked while true)
def resume(fiber) = fiber.resume

# The class, the file and the method have the same number, and soon make room for the next.
def replace(number)
  source = "class Made#{number}; def made#{number} = add_up; end; Made#{number}.new.made#{number}"
  eval(source, TOPLEVEL_BINDING, "made#{number}.rb")
  Object.send(:remove_const, "Made#{number}")
  GC.start if number % 100 == 0
end

def churn(left, right, fiber)
  n = 0
  while (n += 1) < 100
    left.one
    right.five
    right.eight
    resume(fiber)
  end
end

left, right, fiber, number = Left.new, Right.new, Fiber.new { in_fiber }, 0
gate
stop = cpu_time + Float(ARGV[0])
while cpu_time < stop
  churn(left, right, fiber)
  replace(number += 1)
end
