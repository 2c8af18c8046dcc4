"""Parses a large document again and again, and prints the faults in each second of its CPU time."""

import json
import resource
import time

DOCUMENT = json.dumps([{"id": n, "name": f"item {n}", "tags": [n, n + 1]} for n in range(50_000)])

while True:
    start, before = time.thread_time(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    json.loads(DOCUMENT)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    print("faults", round(faults / (time.thread_time() - start)), flush=True)
