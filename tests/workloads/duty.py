# Works 30% and sleeps 70%, and reports the microseconds that it took.
import time


def work():
    end = time.thread_time() + 0.009
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def rest():
    time.sleep(0.021)


def duty():
    for _ in range(100):
        work()
        rest()


began, ran = time.monotonic(), time.thread_time()
duty()
print(f"elapsed {(time.monotonic() - began) * 1e6:.0f}\nran {(time.thread_time() - ran) * 1e6:.0f}")
