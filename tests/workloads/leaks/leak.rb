# The same as leak.c.

LEAK = 4 << 20

def leak(kept)
  (LEAK / 4096).times { kept << "x" * 4064 }
end

def scratch = ("x" * (10 * LEAK)).clear

def gate(number)
  $stdout.syswrite("gate #{number}\n")
  $stdin.gets
end

kept = []
gate(1)
8.times do
  scratch
  leak(kept)
end
gate(2)
