"""Spends its time in generated code, or in Python that such code calls. The argument says which."""

import ctypes
import sys
import time

from support import gate

library, how = ctypes.CDLL(sys.argv[1]), sys.argv[2]
library.generate.restype = ctypes.c_void_p
Kernel = ctypes.CFUNCTYPE(None, ctypes.c_long, ctypes.c_void_p)
address = ctypes.c_void_p(library.generate(how == "stale", how == "registered"))
kernel = Kernel(address.value)


@ctypes.CFUNCTYPE(None)
def called_back():
    for _ in range(100_000):
        pass


def scramble(rounds):
    state = 1
    for i in range(rounds):
        state = (state * 31 + i) % 1_000_003
    return state


if how == "numba":
    import numba

    scramble = numba.njit(scramble)
    scramble(1)


def inner():
    if how in ("numba", "plain"):
        scramble(1_000_000 if how == "numba" else 10_000)
    elif how == "stale":
        library.launch(address, ctypes.c_long(20_000_000))
    elif how == "callback":
        kernel(1, ctypes.cast(called_back, ctypes.c_void_p))
    elif how == "forever":
        print("running", flush=True)
        kernel(1 << 60, None)
    else:
        kernel(20_000_000, None)


def middle(_):
    inner()


def outer():
    end = time.thread_time() + (1.2 if how in ("numba", "registered") else 0.4)
    while time.thread_time() < end:
        list(map(middle, [0]))


gate()
outer()
