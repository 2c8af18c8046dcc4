"""Runs on thread states that other threads have made: in a sub-interpreter, and on a lent one."""

import ctypes
import os
import sys
import threading

from support import gate

try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters

WORK = """
import time
def NAME_leaf():
    pass
def NAME_inner(_):
    for i in range(2000):
        NAME_leaf()
def NAME_outer():
    end = time.thread_time() + 0.25
    while time.thread_time() < end:
        list(map(NAME_inner, range(10)))
"""
exec(WORK.replace("NAME", "lent"))


def host(name):
    interpreters.run_string(interpreter, WORK.replace("NAME", name) + f"{name}_outer()")


interpreter = interpreters.create()
lender = ctypes.PyDLL(sys.argv[1])
gate()
thread = threading.Thread(target=host, args=("guest",))
thread.start()
thread.join()
host("own")
lender.lend(ctypes.py_object(lent_outer))
os._exit(0)
