"""What the Python workloads share."""

import os
import sys
import time
import traceback


def gate():
    if os.environ.get("GATED"):
        print("gate 1", flush=True)
        sys.stdin.readline()


def expect(label):
    """Prints the caller's stack, as `traceback` has it."""
    frames = [
        f"{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)} ({frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_stack(sys._getframe(1))
    ]
    os.write(1, f"expect {label} {';'.join(reversed(frames))}\n".encode())


def burn(label, milliseconds=70):
    """Uses this much CPU time, whatever else the machine does. SLOWDOWN makes up for a low rate."""
    expect(label)
    milliseconds *= int(os.environ.get("SLOWDOWN", 1))
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        for _ in range(20000):
            pass
