"""Threads that stay where they are: one computes, one sleeps, and the main one waits for input."""

import sys
import threading
import time


def crunch(ready: threading.Event) -> None:
    # CPython gives some jumps no line, and this loop has none of them.
    while True: ready.set()


def poll(ready: threading.Event) -> None:
    ready.set(); time.sleep(3600)


def main() -> None:
    for name, target in [("poller", poll), ("cruncher", crunch)]:
        ready = threading.Event()
        threading.Thread(target=target, name=name, args=[ready], daemon=True).start()
        ready.wait()
    print("gate 1", flush=True); sys.stdin.readline()


main()
