"""Runs a third-party program, and at many points prints its stack and spins under a thread name."""

import ctypes
import io
import os
import pathlib
import random
import signal
import sys
import time
import traceback

prctl, PR_SET_NAME = ctypes.CDLL(None).prctl, 15
wanted, points, lines = int(sys.argv[2]), 0, []


def probe(_, interrupted):
    global points
    frames = [
        f"{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)} ({frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_stack(interrupted)
    ]
    points += 1
    lines.append(f"point {points} {';'.join(reversed(frames))}")
    prctl(PR_SET_NAME, f"p{points}".encode())
    end = time.thread_time() + 0.001
    while time.thread_time() < end:
        pass
    prctl(PR_SET_NAME, b"between")
    signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0002, 0.001))


def flask():
    from flask import Flask, jsonify, render_template_string, request

    app = Flask("shop")
    page = "{% for item in items %}<li>{{ item|title }} {{ loop.index }}</li>{% endfor %}"
    app.add_url_rule("/items/<int:n>", "items", lambda n: render_template_string(page, items=["a b"] * n))
    app.add_url_rule("/echo", "echo", lambda: jsonify(request.get_json()), methods=["POST"])
    client = app.test_client()
    return lambda: (client.get("/items/30"), client.post("/echo", json={"a": [1, 2]}), client.get("/none"))


def pyflakes():
    from pyflakes import api, reporter

    files = sorted(pathlib.Path(os.__file__).parent.glob("[a-f]*.py"))
    quiet = reporter.Reporter(io.StringIO(), io.StringIO())
    return lambda: api.checkPath(str(random.choice(files)), quiet)


work = {"flask": flask, "pyflakes": pyflakes}[sys.argv[1]]()
work()
print("gate 1", flush=True)
sys.stdin.readline()
signal.signal(signal.SIGALRM, probe)
signal.setitimer(signal.ITIMER_REAL, 0.001)
while points < wanted:
    work()
signal.signal(signal.SIGALRM, signal.SIG_IGN)
print("\n".join(lines))
