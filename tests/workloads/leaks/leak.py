"""The same as leak.c."""

LEAK = 4 << 20
kept: list[bytes] = []


def leak() -> None:
    for _ in range(LEAK // 4096):
        kept.append(b"x" * len(range(4096)))


def scratch() -> None:
    assert b"x" * (10 * LEAK)


input("gate 1\n")
for _ in range(8):
    scratch()
    leak()
input("gate 2\n")
