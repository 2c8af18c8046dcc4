"""Calls that do next to nothing, so that samples fall where frames are being linked and unlinked.

Each function's name is its caller's and one more letter. Those that end in `c` are called from C,
by `map`, and those that end in `g` by `sum`.
"""

import time

from support import gate


def f_pc(item):
    return item


def f_pp():
    pass


def f_pg(items):
    for item in items:
        yield item


def f_p(items):
    list(map(f_pc, items))
    sum(f_pg(items))
    for _ in items:
        f_pp()


def f_():
    while time.thread_time() < 0.8:
        f_p([1] * 500)


gate()
f_()
