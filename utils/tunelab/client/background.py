"""Blocking calls into async code that work alike in a script and in Jupyter's running loop."""

import asyncio
import sys
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from tunelab.errors import OutOfTimeError

T = TypeVar("T")
_POLL_S = 0.25


def run_blocking(
    work: Coroutine[Any, Any, T],
    on_tick: Callable[[], object] = lambda: None,
    deadline: float | None = None,
) -> T:
    """Run `work` on a loop in a thread of its own. `deadline` is a `time.monotonic` reading.

    An interrupt cancels the work and waits for it, so that its connections are closed.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="tunelab-client") as pool:
        # Made in the main thread, a loop of Windows would take over that thread's signals.
        loop = pool.submit(_new_loop).result()
        task = loop.create_task(work)
        finished = pool.submit(loop.run_until_complete, asyncio.wait([task]))
        try:
            while not wait([finished], _POLL_S).done:
                on_tick()
                if deadline is not None and time.monotonic() > deadline:
                    raise OutOfTimeError("The time ran out during a measurement.")
        finally:
            loop.call_soon_threadsafe(task.cancel)
            pool.submit(loop.close)
    return task.result()


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":  # it has no uvloop, and Jupyter's choice stops at 512 sockets
        return asyncio.ProactorEventLoop()
    import uvloop

    return uvloop.new_event_loop()
