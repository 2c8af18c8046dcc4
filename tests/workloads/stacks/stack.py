"""Prints its own stack, and stays on that line for good. With an argument, it naps there too."""

import sys
import time


def show():
    frames, frame = [], sys._getframe(1)
    while frame:
        code = frame.f_code
        frames.append(f"{getattr(code, 'co_qualname', code.co_name)} ({code.co_filename}:{frame.f_lineno})")
        frame = frame.f_back
    print("stack " + ";".join(reversed(frames)), flush=True)
    return 1


def stay(naps):
    n = 0
    while True: n = (n or show()) + 1; naps and n % 5000 == 0 and time.sleep(0.01)


class Cart:
    def price(self, items):
        return sorted(
            items,
            key=lambda _: stay(len(sys.argv) > 1),
        )


def prices():
    yield Cart().price([1, 2])


def main():
    for _ in prices():
        pass


main()
