"""Spends its time in the standard library, on behalf of two functions of its own."""

import fractions
import os
import sys


def add_up() -> fractions.Fraction:
    return sum((fractions.Fraction(1, n) for n in range(1, 200)), fractions.Fraction())


def report() -> None:
    add_up()


print("started", flush=True)
while not os.path.exists(sys.argv[1]):
    report()
sys.exit(7)
