"""A script that is over in 200 ms of CPU time, start-up included."""

import os
import sys
import time


def work():
    while time.process_time() < 0.2:
        for _ in range(20000):
            pass


if "GATED" in os.environ:
    from support import gate

    gate()
    for _ in range(2):
        os.waitpid(os.posix_spawn(sys.executable, [sys.executable, __file__], {}), 0)
else:
    work()
