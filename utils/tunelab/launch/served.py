"""What a lab needs of a running server, be it one process or several behind a router."""

import json
import urllib.request
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from tunelab.errors import EndpointError
from tunelab.results.launch import Launch
from tunelab.specs.keys import auth_headers
from tunelab.specs.server import Server

if TYPE_CHECKING:  # it needs aiohttp, and a recorded lesson does not
    from tunelab.client.monitors import Probe

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Served(ABC):
    """Once built, it is ready. If building fails or is interrupted, nothing is left."""

    server: Server
    model: str
    url: str
    launch: Launch

    @abstractmethod
    def pids(self) -> list[int]: ...

    @abstractmethod
    def output(self) -> str:
        """All that vLLM has printed so far."""

    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def check_workers(self) -> None:
        """Raises if a process has died that requests would wait for."""

    def check_run(self) -> None:  # noqa: B027  (most have nothing to check)
        """Raises if the run that has just ended was not served as it was asked to be."""

    def probe(self, kill_after: float | None) -> "Probe | None":
        """What to sample during a run, if not /metrics."""
        return None

    @abstractmethod
    def stop(self) -> None: ...


def read_page(url: str, timeout_s: float = 10) -> str:
    """From a process that we started, so past any proxy."""
    request = urllib.request.Request(url, headers=auth_headers())
    try:
        with _DIRECT.open(request, timeout=timeout_s) as response:
            return str(response.read().decode())
    except OSError as error:
        raise EndpointError(f"Cannot read {url}: {error}") from None


def served_models(url: str) -> list[str] | None:
    try:
        return [model["id"] for model in json.loads(read_page(f"{url}/v1/models", 2))["data"]]
    except (EndpointError, ValueError, LookupError):
        return None
