"""A FastAPI service whose requests queue for two database connections, beside idle workers."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

import asyncpg
import uvicorn
from fastapi import FastAPI


async def mailer(letters: asyncio.Queue[str]) -> None:
    while True:
        print(await letters.get())


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    letters: asyncio.Queue[str] = asyncio.Queue()
    app.state.mailers = [asyncio.create_task(mailer(letters)) for _ in range(100)]
    app.state.pool = await asyncpg.create_pool(min_size=2, max_size=2)
    yield


app = FastAPI(lifespan=lifespan)


async def load_order() -> int:
    async with app.state.pool.acquire() as connection:  # the queue
        return await connection.fetchval("select 1 from pg_sleep(0.02)")


@app.get("/")
async def order() -> int:
    return await load_order()


uvicorn.run(
    app, host="127.0.0.1", port=int(sys.argv[1]), loop="uvloop", log_level="warning"
)
