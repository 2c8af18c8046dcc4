"""Each way in which Python code gets to run. Every one ends in `burn`, by a stack of its own."""

import asyncio
import ctypes
import os
import sys
import threading

from support import burn, expect, gate

sys.setrecursionlimit(10000)
library = ctypes.CDLL(sys.argv[1])
holding_gil = ctypes.PyDLL(sys.argv[1])
Callback = ctypes.CFUNCTYPE(None, ctypes.c_int)


class Cart:
    def __init__(self, slow):
        if slow:
            burn("constructor")

    def price(self):
        def discount():
            return [burn("closure") for _ in range(1)]

        return discount()

    @property
    def größe(self):
        return 合計()


def 合計():
    burn("unicode")


def constructor():
    # After a while the interpreter calls `__init__` through a frame of its own.
    for count in range(100):
        Cart(count == 99)


def produce():
    yield
    yield burn("generator")


def delegate():
    yield from produce()


async def handle():
    await asyncio.sleep(0)
    burn("coroutine")
    try:
        await asyncio.sleep(1000)
    except asyncio.CancelledError:
        burn("cancelled")


async def route():
    await handle()


async def serve():
    task = asyncio.ensure_future(route())
    for _ in range(3):
        await asyncio.sleep(0)
    task.cancel()
    await task


def recurse(depth):
    if depth > 1:
        return recurse(depth - 1)
    burn("recursion")


def alternate(depth):
    if depth == 0:
        return burn("alternation")
    holding_gil.call_object(ctypes.py_object(alternate), depth - 1)


def without_gil():
    # ctypes releases the GIL, and the main thread takes it meanwhile.
    expect("released"), library.spin(70)


def in_thread():
    burn("thread")


def in_foreign_thread(_):
    burn("foreign")


def far_lines():
    source = "def far():\n" + "    x = 0\n" * 300 + "\n" * 1000 + "    burn('far')\nfar()"
    exec(compile(source, "far.py", "exec"), {"burn": burn})


def main():
    gate()
    Cart(False).price()
    Cart(False).größe
    constructor()
    list(delegate())
    asyncio.run(serve())
    recurse(900)
    alternate(100)
    far_lines()
    threads = [threading.Thread(target=work) for work in (without_gil, in_thread)]
    for thread in threads:
        thread.start()
    burn("main")
    for thread in threads:
        thread.join()
    library.call_in_thread(Callback(in_foreign_thread))
    if os.fork() == 0:
        burn("forked")
        os._exit(0)
    os.wait()


main()
