"""vLLM's API process, between the clients and the engine.

It has one thread, which reads requests and streams tokens in turn. With hundreds of streams it,
and not the GPU, may be what users wait for.
"""

import math
from collections import deque
from dataclasses import dataclass
from itertools import count, islice

from tunelab.simulator.constants import Constants
from tunelab.simulator.request import Request

_MANY_STEPS = 8  # from here, it is quicker to fill in one request's times at once
SENDING_SHARE = 0.75  # of the time to stream a token: see benchmarks/stream_interval.py


@dataclass(slots=True)
class Output:
    """A token for each of `requests`, in each of `steps` steps that are `period` apart."""

    requests: list[Request]
    finished: list[Request]
    steps: int = 1
    period: float = 0.0


class ApiProcess:
    """Times are seconds. A request is read only once the engine's clock has passed its sending."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._token_s = constants.api_token_us / 1e6
        self._unread: deque[tuple[float, Request]] = deque()  # with the time that each was sent
        self._read: deque[tuple[float, Request]] = deque()  # and that each reaches the engine
        self._busy_until = 0.0

    def accept(self, request: Request, sent: float) -> None:
        self._unread.append((sent, request))

    def next_event(self) -> float:
        """When a request is next there to be read, or next reaches the engine."""
        sent = self._unread[0][0] if self._unread else math.inf
        return min(sent, self._read[0][0]) if self._read else sent

    def arrivals(self, now: float) -> list[Request]:
        """Those that have reached the engine since it last asked."""
        self._read_until(now)
        arrived = []
        while self._read and self._read[0][0] <= now:
            arrived.append(self._read.popleft()[1])
        return arrived

    def stream(self, output: Output, ready: float) -> float:
        """Add to each request's `token_times`, and return when the last token has left.

        `ready` is when the engine hands over the first step's tokens.
        """
        self._read_until(ready)
        requests, left, period = output.requests, output.steps, output.period
        time, token_s = self._busy_until, self._token_s
        while left:
            if time < ready:  # it waits for the engine
                if left >= _MANY_STEPS and len(requests) * token_s < period:
                    time = self._keep_pace(requests, left, ready, period)
                    break
                time = ready
            for request in requests:
                time += token_s
                request.token_times.append(time)
            ready += period
            left -= 1
        self._busy_until = time
        return time

    def _keep_pace(self, requests: list[Request], steps: int, time: float, period: float) -> float:
        """A thread that keeps up sends each request its tokens one period apart."""
        for request in requests:
            time += self._token_s
            request.token_times.extend(islice(count(time, period), steps))
        return time + (steps - 1) * period

    def _read_until(self, now: float) -> None:
        while self._unread and self._unread[0][0] <= now:
            sent, request = self._unread.popleft()
            cost = self._constants
            reading_ms = cost.api_request_ms + request.num_tokens * cost.api_prompt_token_us / 1e3
            self._busy_until = max(sent, self._busy_until) + reading_ms / 1e3
            self._read.append((self._busy_until + cost.transit_ms / 1e3, request))


class BatchingApiProcess(ApiProcess):
    """With a stream_interval, it still handles every token, and sends far fewer chunks."""

    def __init__(self, constants: Constants, stream_interval: int, tokens_a_step: float) -> None:
        super().__init__(constants)
        self._stream_interval, self._tokens_a_step = stream_interval, tokens_a_step
        self._sending_s = SENDING_SHARE * self._token_s
        self._handling_s = self._token_s - self._sending_s

    def stream(self, output: Output, ready: float) -> float:
        """A reply's first token and its last are sent at once."""
        self._read_until(ready)
        time, finished = self._busy_until, set(output.finished)
        for step in range(output.steps):
            time = max(time, ready + step * output.period)
            for request in output.requests:
                time += self._handling_s
                request.num_unsent_tokens += self._tokens_a_step
                is_full = request.num_unsent_tokens >= self._stream_interval
                if is_full or not request.token_times or request in finished:
                    time += self._sending_s
                    request.token_times.append(time)
                    request.num_unsent_tokens = 0
        self._busy_until = time
        return time
