"""One thread keeps the GIL from another, while three wait for other things."""

import threading
import time

lock, done = threading.Lock(), threading.Event()


def crunch() -> None:
    end = time.thread_time() + 1
    while time.thread_time() < end:
        sum(range(200_000))
    done.set()


def respond() -> None:
    while not done.is_set():
        time.sleep(0.0001)


def take_lock() -> None:
    with lock:
        pass


def await_event() -> None:
    done.wait()


def main() -> None:
    threads = [threading.Thread(target=it) for it in (take_lock, await_event, respond, crunch)]
    with lock:
        for thread in threads:
            thread.start()
        threads[-1].join()


main()
