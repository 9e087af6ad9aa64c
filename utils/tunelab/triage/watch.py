"""Reading a live server's /metrics for some seconds. Nothing but GET is sent."""

import asyncio
import math
from time import perf_counter

import aiohttp

from tunelab.client.background import run_blocking
from tunelab.client.complaints import quoted
from tunelab.client.endpoint import Endpoint
from tunelab.errors import EndpointError, SettingsError
from tunelab.observe.scrapes import Scrape, read_scrape
from tunelab.specs.keys import KEY_VARIABLES

_LONGEST_S = 3600
_MOST_SCRAPES = 120
_TIMEOUT_S = 10
_LARGEST_PAGE = 2**24  # bytes; one engine's takes 60,000


def watch(url: str, seconds: float) -> list[Scrape]:
    """About once a second. `url` is the server's, with or without /v1 or /metrics."""
    if not 0 <= seconds <= _LONGEST_S:
        raise SettingsError(f"--seconds is from 0 to {_LONGEST_S}, not {seconds:g}.")
    endpoint = Endpoint.parse(url.strip().rstrip("/").removesuffix("/metrics"))
    return run_blocking(_watch(endpoint, seconds))


async def _watch(endpoint: Endpoint, seconds: float) -> list[Scrape]:
    intervals = min(_MOST_SCRAPES, math.ceil(seconds))
    async with endpoint.session() as session:
        began = perf_counter()
        scrapes = [await _scrape(session, f"{endpoint.base}/metrics", began)]
        for interval in range(1, intervals + 1):
            await asyncio.sleep(began + seconds * interval / intervals - perf_counter())
            scrapes.append(await _scrape(session, f"{endpoint.base}/metrics", began))
            if scrapes[-1].time_s and scrapes[-1].time_s > seconds:  # it answers slowly
                break
    return scrapes


async def _scrape(session: aiohttp.ClientSession, url: str, began: float) -> Scrape:
    timeout, page = aiohttp.ClientTimeout(total=_TIMEOUT_S), bytearray()
    try:
        async with session.get(url, timeout=timeout, allow_redirects=False) as response:
            async for chunk in response.content.iter_any():
                page += chunk
                if len(page) > _LARGEST_PAGE:
                    raise EndpointError(f"{url} sends over {_LARGEST_PAGE // 2**20} MiB.")
    except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
        reason = quoted(str(error)) or f"no answer in {_TIMEOUT_S} s"
        raise EndpointError(f"Cannot read {url}: {reason}") from None
    moved = response.headers.get("Location", "").endswith("/metrics/")
    if moved and not url.endswith("/"):  # FastAPI mounts the page there
        return await _scrape(session, f"{url}/", began)
    if response.status in (401, 403):
        keys = " or ".join(KEY_VARIABLES)
        raise EndpointError(
            f"{url} refused us (HTTP {response.status}). Put its API key in {keys}."
        )
    scrape = read_scrape(page.decode(errors="replace").splitlines(), perf_counter() - began)
    if not scrape.gauges:
        raise EndpointError(
            f"{url} shows none of vLLM's metrics (HTTP {response.status}). Give the address of "
            "the server itself, started without --disable-log-stats."
        )
    return scrape
