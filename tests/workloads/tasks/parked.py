"""Suspends tasks in many ways, and prints each one's stack as its own objects have it.

With "crowd" it suspends 20,000, and with "restless" they keep changing their stacks.
"""

import asyncio
import gc
import sys
import time
from collections.abc import AsyncIterator, Coroutine, Generator
from typing import Any

Job = Coroutine[Any, Any, Any]
AWAITERS: dict[Job, asyncio.Task[Any] | None] = {}


def awaited(job: Job) -> Job:
    """Notes that the current task is about to await the task that runs this."""
    AWAITERS[job] = asyncio.current_task()
    return job


def frames(link: Any) -> list[str]:
    for kind, inner in [("cr", "cr_await"), ("gi", "gi_yieldfrom"), ("ag", "ag_await")]:
        if frame := getattr(link, f"{kind}_frame", None):
            own = f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"
            return [own, *frames(getattr(link, inner))]
    is_driver = type(link).__name__ in ("async_generator_asend", "coroutine_wrapper")
    return frames(gc.get_referents(link)[0]) if is_driver else []


def stack(task: Any) -> list[str]:
    return (
        stack(AWAITERS.get(task.get_coro())) + frames(task.get_coro()) if task else []
    )


async def nap() -> None:
    await asyncio.sleep(3600)


async def locked(lock: asyncio.Lock) -> None:
    async with lock:
        pass


async def rows() -> AsyncIterator[int]:
    yield 1
    await nap()


async def streams() -> None:
    async for _ in rows():
        pass


class Custom:
    def __await__(self) -> Generator[Any, None, None]:
        yield from nap().__await__()


class ByHand:
    """Has a generator on top of its stack, which it does not await."""

    def __await__(self) -> Generator[Any, None, None]:
        for future in (asyncio.Future[None]() for _ in "x"):
            future._asyncio_future_blocking = True
            yield future


async def customs(awaitable: Custom | ByHand) -> None:
    await awaitable


async def directly() -> None:
    await asyncio.create_task(awaited(nap()))


async def gathers() -> None:
    await asyncio.gather(awaited(nap()), awaited(directly()))


async def groups() -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(awaited(nap()))


async def waits() -> None:
    await asyncio.wait([asyncio.create_task(awaited(nap()))])


async def shields() -> None:
    await asyncio.shield(awaited(nap()))


async def limits() -> None:
    await asyncio.wait_for(awaited(nap()), 7200)


async def blocks() -> None:
    while True:
        time.sleep(0.02)
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        await asyncio.sleep(0)


async def runs() -> None:
    await asyncio.gather(blocks())


async def many() -> None:
    await nap()


async def few() -> None:
    await nap()


async def north() -> None:
    await north_end()


async def north_end() -> None:
    await asyncio.sleep(0)


async def south() -> None:
    await south_end()


async def south_end() -> None:
    await asyncio.sleep(0)


async def wander() -> None:
    while True:
        await north()
        await asyncio.gather(south())


async def main(scene: str) -> None:
    if scene == "crowd":
        jobs = [job() for _ in range(5000) for job in (many, many, many, few)]
    elif scene == "restless":
        jobs = [wander() for _ in range(4)]
    else:
        lock = asyncio.Lock()
        await lock.acquire()
        jobs = [
            locked(lock),
            locked(lock),
            locked(lock),
            streams(),
            customs(Custom()),
            customs(ByHand()),
        ]
        jobs += [gathers(), groups(), waits(), shields(), limits()]
    tasks = [asyncio.create_task(job) for job in jobs]
    for _ in range(10):
        await asyncio.sleep(0)
    if scene == "parked":
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            print("expect", ";".join(stack(task)))
        tasks.append(asyncio.create_task(runs()))
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.readline)


if sys.argv[2:] == ["uvloop"]:
    import uvloop

    uvloop.run(main(sys.argv[1]))
else:
    asyncio.run(main(sys.argv[1]))
