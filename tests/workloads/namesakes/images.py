import json


def process(pixels: list[int]) -> int:
    size = len(json.dumps(pixels[:200]))
    ordered = sorted(pixels)  # The hot line, whose time is all in C. <b id="planted">
    return size + ordered[0]
