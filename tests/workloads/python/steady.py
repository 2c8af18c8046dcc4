"""25 Python frames for a given CPU time, in seconds."""

import sys
import time

from support import gate


def descend(depth, end):
    if depth > 1:
        return descend(depth - 1, end)
    while time.thread_time() < end:
        sorted(str(number * number) for number in range(1000))


gate()
descend(23, float(sys.argv[1]))
