# pushing.py URL: burns in outer;inner under Pyroscope's SDK, until it is killed.
import sys

import pyroscope


def inner():
    total = 0
    for i in range(1_000_000):
        total += i


def outer():
    while True:
        inner()


pyroscope.configure(application_name="shop", server_address=sys.argv[1], tags={"region": "eu"})
with pyroscope.tag_wrapper({"step": "checkout"}):
    outer()
