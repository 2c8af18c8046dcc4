"""One function with two hot lines, in a split of three to one."""

import time

from support import gate


def split(items):
    for _ in items * 3: pass  # three
    for _ in items: pass  # one


gate()
while time.thread_time() < 0.8:
    split((None,) * 2000)
