"""Runs two spans under ddtrace, which reports to a stub in this process, and prints their ids."""

import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shop import work


class Stub(BaseHTTPRequestHandler):
    def answer(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_: object) -> None:
        pass


def first() -> None:
    work(300)


def second() -> None:
    work(300)


def untraced() -> None:
    work(300)


def main() -> None:
    stub = ThreadingHTTPServer(("127.0.0.1", 0), Stub)
    threading.Thread(target=stub.serve_forever, daemon=True).start()
    os.environ.update(
        DD_TRACE_AGENT_URL=f"http://127.0.0.1:{stub.server_port}",
        DD_DOGSTATSD_URL=f"udp://127.0.0.1:{stub.server_port}",
        DD_INSTRUMENTATION_TELEMETRY_ENABLED="false",
        DD_REMOTE_CONFIGURATION_ENABLED="false",
        DD_CRASHTRACKING_ENABLED="false",
        # They are set too late to be read from the environment.
        DD_SERVICE="till",
        DD_VERSION="4.2",
        DD_ENV="staging",
    )
    from ddtrace.trace import tracer

    print("gate 1", flush=True)
    sys.stdin.readline()
    # Meanwhile the agent examines the process.
    work(500)
    for function in (first, second):
        with tracer.trace("request"), tracer.trace("step") as span:
            print(
                function.__name__,
                f"{span.trace_id:032x} {span.span_id:016x}",
                flush=True,
            )
            function()
    untraced()
    print("done", flush=True)
    sys.stdin.readline()


main()
