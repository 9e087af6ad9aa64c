"""Reading a live server's /metrics for some seconds. Nothing but GET is sent."""

import asyncio
import math
from time import perf_counter

from tunelab.client.background import run_blocking
from tunelab.client.endpoint import Endpoint
from tunelab.client.metrics_page import MetricsPage
from tunelab.errors import EndpointError, SettingsError
from tunelab.observe.scrapes import Scrape, read_scrape
from tunelab.specs.keys import KEY_VARIABLES

_LONGEST_S = 3600
_MOST_SCRAPES = 120
_TIMEOUT_S = 10


def watch(url: str, seconds: float) -> list[Scrape]:
    """About once a second. `url` is the server's, with or without /v1 or /metrics."""
    if not 0 <= seconds <= _LONGEST_S:
        raise SettingsError(f"--seconds is from 0 to {_LONGEST_S}, not {seconds:g}.")
    endpoint = Endpoint.parse(url.strip().rstrip("/").removesuffix("/metrics"))
    return run_blocking(_watch(endpoint, seconds))


async def _watch(endpoint: Endpoint, seconds: float) -> list[Scrape]:
    intervals = min(_MOST_SCRAPES, math.ceil(seconds))
    async with endpoint.session() as session:
        page = MetricsPage(session, endpoint.base, _TIMEOUT_S)
        began = perf_counter()
        scrapes = [await _scrape(page, began)]
        for interval in range(1, intervals + 1):
            await asyncio.sleep(began + seconds * interval / intervals - perf_counter())
            scrapes.append(await _scrape(page, began))
            if scrapes[-1].time_s and scrapes[-1].time_s > seconds:  # it answers slowly
                break
    return scrapes


async def _scrape(page: MetricsPage, began: float) -> Scrape:
    status, text = await page.read()
    if status in (401, 403):
        keys = " or ".join(KEY_VARIABLES)
        raise EndpointError(f"{page.url} refused us (HTTP {status}). Put its API key in {keys}.")
    scrape = read_scrape(text.splitlines(), perf_counter() - began)
    if not scrape.gauges:
        raise EndpointError(
            f"{page.url} shows none of vLLM's metrics (HTTP {status}). Give the address of "
            "the server itself, started without --disable-log-stats."
        )
    return scrape
