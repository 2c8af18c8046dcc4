"""One function with two hot lines, in a split of three to one."""

import time

from support import gate


def split(long, short):
    for _ in long: pass  # three
    for _ in short: pass  # one


long, short = (None,) * 6000, (None,) * 2000
gate()
while time.thread_time() < 0.8:
    split(long, short)
