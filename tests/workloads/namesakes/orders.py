# `process` calls `validate`, which calls another file's `process`.
import random
import time

import images


def validate(pixels: list[int]) -> int:
    return images.process(pixels)


def process() -> None:
    pixels = random.Random(1).sample(range(5000), 5000)
    end = time.thread_time() + 1
    while time.thread_time() < end:
        validate(pixels)


process()
