"""Keeps the interpreter busy in its own loop, in extension modules and in libc."""
import json
import re
import time

while time.process_time() < 1.5:
    text = json.dumps([{"key": str(n), "square": n * n} for n in range(2000)])
    sorted(re.findall(r"\d+", text), key=int)
    json.loads(text)
