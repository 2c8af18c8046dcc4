"""Two greenlets that take turns. Their creator has returned, and other calls use its stack."""

import time

from greenlet import getcurrent, greenlet
from support import gate

hub = getcurrent()


def crunch():
    for _ in range(2000):
        pass


def task():
    while True:
        hub.switch()
        crunch()


def create(depth):
    if depth:
        return next(map(create, [depth - 1]))
    new = greenlet(task)
    new.switch()
    return new


def schedule(tasks):
    end = time.thread_time() + 0.6
    while time.thread_time() < end:
        for each in tasks:
            each.switch()


tasks = [create(1), create(5)]
gate()
schedule(tasks)
