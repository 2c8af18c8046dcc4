"""As reuse.c."""

import builtins
import sys

MIB = 1 << 20
PATTERN, SIZE = sys.argv[1], int(sys.argv[2])
held: list[bytes] = []
# It outlives this module, so that memray sees a leak.
vars(builtins)["held"] = held


def scratch(total: int) -> None:
    taken = []
    for _ in range(total // SIZE):
        taken.append(b"s" * SIZE)


def leak(total: int) -> None:
    for _ in range(total // SIZE):
        held.append(b"l" * SIZE)


if PATTERN == "after":
    scratch(64 * MIB)
for _ in range(64):
    if PATTERN == "beside":
        scratch(10 * MIB)
    leak(MIB)
print("done", flush=True)
sys.stdin.readline()
