"""Threads with names. Each works in a function of its own."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from support import gate


def spin(seconds=0.15):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(10_000))


def plain():
    spin()


def long_and_foreign():
    spin()


def pooled():
    spin()


def renamed():
    spin()


def rename():
    threading.current_thread().name = "after"
    # A name is read again after a pause, which doubles with each reading.
    spin(0.4)
    renamed()


def main():
    spin()


class Worker(threading.Thread):
    def run(self):
        # This moves its attributes into a dictionary.
        self.__dict__.update({f"field{n}": n for n in range(50)})
        spin()


gate()
for thread in [
    threading.Thread(target=plain, name="invoices"),
    threading.Thread(target=long_and_foreign, name="Überweisungen für 東京"),
    threading.Thread(target=rename, name="before"),
    Worker(name="worker"),
]:
    # Each takes the address of the one before.
    thread.start()
    thread.join()
with ThreadPoolExecutor(thread_name_prefix="pool") as pool:
    pool.submit(pooled)
main()
