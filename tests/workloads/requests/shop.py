"""The same endpoints as `index.php`, for WSGI and for ASGI, with and without a framework."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

Scope = dict[str, Any]


def work(milliseconds: float) -> None:
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        for _ in range(10000):
            pass


def orders() -> None:
    work(6)


def search() -> None:
    work(3)


def report() -> None:
    time.sleep(0.02)


def serve(path: str) -> str:
    globals()[path.split("/")[1].split(";")[0]]()
    return ""


def with_flask() -> Any:
    from flask import Flask

    app = Flask(__name__)
    app.route("/<path:path>")(lambda path: serve(f"/{path}"))
    return app


def with_fastapi() -> Any:
    from fastapi import FastAPI

    app = FastAPI()

    @app.get("/{path:path}")
    async def anything(path: str) -> str:
        # Other requests run meanwhile.
        await asyncio.sleep(0)
        return serve(f"/{path}")

    return app


class Middleware:
    async def __call__(
        self, scope: Scope, receive: Callable[[], Awaitable[None]]
    ) -> None:
        await receive()
        serve(scope["raw_path"].decode())


def in_a_task(path: str) -> None:
    scope = {"type": "http", "raw_path": path.encode(), "method": "GET", 1: "no string"}
    asyncio.run(Middleware()(scope, lambda: asyncio.sleep(0)))


def bare(environ: Scope, start_response: Callable[..., object]) -> list[bytes]:
    start_response("200 OK", [])
    serve(environ["PATH_INFO"])
    return []


class Handler(WSGIRequestHandler):
    """Serves searches by ASGI, outside of any WSGI call."""

    def parse_request(self) -> bool:
        is_parsed = super().parse_request()
        if is_parsed and self.path.startswith("/search"):
            in_a_task(self.path.split("?")[0])
            self.send_response(200)
            self.end_headers()
            return False
        return is_parsed

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    make_server(
        "127.0.0.1", int(sys.argv[1]), bare, handler_class=Handler
    ).serve_forever()
