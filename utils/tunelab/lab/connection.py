"""An `openai` client for any target: wired to a real server, or to a recorded exchange."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tunelab.lab.experiments import ApiCall
from tunelab.results.exchange import Exchange
from tunelab.results.provenance import Provenance
from tunelab.specs.keys import api_key
from tunelab.specs.server import Server

if TYPE_CHECKING:
    import openai

    from tunelab.client.endpoint import Endpoint

_NO_KEY = "EMPTY"  # the client insists on a key even where the server does not


@dataclass(frozen=True, repr=False)
class Connection:
    """Pass `model` to the `client`'s calls, and time them with `clock`, in seconds.

    On the recorded target the clock shows the times of the recording, not of its replay.
    """

    client: "openai.OpenAI"
    model: str
    clock: Callable[[], float]
    provenance: Provenance

    def __post_init__(self) -> None:
        # The client says this of the completions route, which vLLM still serves.
        warnings.filterwarnings("ignore", "deprecated$", DeprecationWarning)

    def __repr__(self) -> str:
        return f"<Connection [{self.provenance}]>"


def connect(endpoint: "Endpoint", model: str, provenance: Provenance) -> Connection:
    import openai  # slow to import, and few cells need it

    http_client = openai.DefaultHttpxClient(
        trust_env=not endpoint.is_local, verify=endpoint.tls or True, follow_redirects=False
    )
    client = openai.OpenAI(
        base_url=f"{endpoint.base}/v1",
        api_key=api_key() or _NO_KEY,
        max_retries=0,
        http_client=http_client,
    )
    _ = client.chat.completions, client.completions  # loaded on first use, which must not be timed
    return Connection(client, model, time.perf_counter, provenance)


def replay(
    server: Server, provenance: Provenance, find: Callable[[ApiCall], Exchange]
) -> Connection:
    """The real client parses the recorded bytes; only the network is left out."""
    import httpx2
    import openai

    now = 0.0

    def pieces(exchange: Exchange, start: float) -> Iterator[bytes]:
        nonlocal now
        for seconds, text in exchange.pieces:
            now = start + seconds
            yield text.encode()

    def answer(request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content or b"{}")
        body.pop("model", None)
        exchange = find(ApiCall(server, request.url.path, json.dumps(body, sort_keys=True)))
        headers = {"content-type": exchange.content_type}
        return httpx2.Response(200, headers=headers, content=pieces(exchange, now))

    http_client = httpx2.Client(transport=httpx2.MockTransport(answer), trust_env=False)
    client = openai.OpenAI(
        base_url="http://127.0.0.1/v1", api_key=_NO_KEY, max_retries=0, http_client=http_client
    )
    return Connection(client, server.source, lambda: now, provenance)
