"""Functions that live for a moment, each in the memory of the last. `job_N` is at line N of `N.py`."""

import time

from support import gate

gate()
number = 100
while time.thread_time() < 0.6:
    number = number + 1 if number < 999 else 100
    source = "\n" * (number - 1) + f"def job_{number}(): return sum(range(40000))"
    names = {}
    exec(compile(source, f"{number}.py", "exec"), names)
    names.pop(f"job_{number}")()
