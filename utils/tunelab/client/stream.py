"""The timed path: send one request and stamp its bytes as they arrive. Nothing is parsed here."""

import asyncio
from dataclasses import dataclass, field
from time import perf_counter

import aiohttp

_JSON = {"Content-Type": "application/json"}


@dataclass
class RawReply:
    """Times are `perf_counter` readings."""

    sent: float
    ended: float = 0.0
    status: int | None = None
    content_type: str = ""
    times: list[float] = field(default_factory=list)
    reads: list[bytes] = field(default_factory=list)
    failure: str = ""
    error: str = ""


async def send(session: aiohttp.ClientSession, url: str, body: bytes, timeout: float) -> RawReply:
    reply = RawReply(sent=perf_counter())
    try:
        async with (
            asyncio.timeout(timeout),
            session.post(url, data=body, headers=_JSON, allow_redirects=False) as response,
        ):
            reply.status, reply.content_type = response.status, response.content_type
            while data := await response.content.readany():
                reply.times.append(perf_counter())
                reply.reads.append(data)
    except TimeoutError:
        reply.failure, reply.error = "timeout", f"not finished after {timeout:g} s"
    except (aiohttp.ClientError, OSError) as error:
        reply.failure, reply.error = "connection", f"{type(error).__name__}: {error}"
    reply.ended = perf_counter()
    return reply
