"""A running server's log, of any length: its start-up lines, and its busiest periodic lines."""

import json
import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from tunelab.errors import FileError
from tunelab.observe.observation import Observation, Sample
from tunelab.observe.startup import ARGUMENTS, ENGINE, STARTUP_LINE, startup_from_log

WINDOW = 180  # lines of one engine that are judged: half an hour at vLLM's usual 10 s
_INTERVAL_S = 10  # between lines that have no time
_HALF_A_YEAR_S = 183 * 86_400
_MOST_STARTUP_LINES = 100
_MOST_SERVERS = 64  # and engines of each
_PERIODIC = "Avg prompt t"
_COMPILED = "JIT compilation during inference"
_OTHER_NAMES = {  # for the same figure
    "Pending": "Waiting",  # V0
    "Avg prompt tput": "Avg prompt throughput",  # the Rust front end
    "Avg generation tput": "Avg generation throughput",
    "Reqs Running": "Running",
    "GPU KV cache used": "GPU KV cache usage",
    "Avg Draft acceptance rate": "Draft acceptance rate",
}
_COLOURS = re.compile(r"(?:\x1b|\^\[|#033)\[[0-9;]*m")  # also as a pager and syslog write them
# These lines quote users, whose text may look like anything, a log included.
_OF_A_REQUEST = re.compile(r"Received request |Generated response |Request \S+ (?:details|JSON)")
# How kubectl --prefix, docker compose and Ray Serve mark each replica's lines.
_SERVER = re.compile(r"\[pod/[^\]]+\]|[\w.-]+ \||\(ServeReplica[^)]*\)")
_ENGINE_NUMBER = re.compile(r"Engine (\d+): $")
_AGGREGATED = re.compile(r"([1-9]\d{0,3}) Engines Aggregated: $")
_TIME = re.compile(r"(\d\d-\d\d)[ T](\d\d:\d\d:\d\d)")
_FIELD = re.compile(r"([A-Za-z][A-Za-z ]{0,40}): +(\d{1,12}(?:\.\d+)?)(%?)")


@dataclass
class _Engine:
    """Keeps the run of `WINDOW` lines in which the most requests were open, queued above all."""

    lines: int = 0
    worst: tuple[Sample, ...] = ()
    worst_strain: float = -1
    worst_ends: str = ""
    _recent: deque[Sample] = field(default_factory=deque)
    _strain: float = 0
    _clock_s: float | None = None

    def add(self, figures: dict[str, float], stamp: str) -> None:
        self._recent.append(sample := _sample(self._time_s(stamp), figures))
        self.lines += 1
        self._strain += _strain(sample)
        if len(self._recent) > WINDOW:
            self._strain -= _strain(self._recent.popleft())
        if self._strain >= self.worst_strain:
            self.worst, self.worst_strain = tuple(self._recent), self._strain
            self.worst_ends = stamp

    def amend(self, **figures: Any) -> None:
        """Some figures come on a line of their own, after the periodic one."""
        last = self._recent[-1]
        self._recent[-1] = last._replace(**figures)
        if self.worst[-1] is last:
            self.worst = tuple(self._recent)

    def _time_s(self, stamp: str) -> float:
        """Since the first line. A log gives no year, so New Year counts as one interval."""
        before, self._clock_s = self._clock_s, None
        with suppress(ValueError):
            self._clock_s = datetime.fromisoformat(f"2024-{stamp}Z").timestamp()  # a leap year
        if not self._recent:
            return 0
        gap = self._clock_s - before if self._clock_s and before else _INTERVAL_S
        return self._recent[-1].time_s + (gap if gap > -_HALF_A_YEAR_S else _INTERVAL_S)


@dataclass
class _Start:
    """One server, from a start to the next."""

    lines: list[str] = field(default_factory=list)
    engines: dict[str, _Engine] = field(default_factory=dict)
    latest: _Engine | None = None
    earlier: "_Start | None" = None  # the last before it that had periodic lines


class ServerLog:
    """Takes lines one at a time. It keeps numbers, and no text but the start-up lines."""

    def __init__(self) -> None:
        self._servers: dict[str, _Start] = {}
        self._restarted = self._aggregated = self._compiled = False

    def __bool__(self) -> bool:
        return bool(self._servers)

    def add(self, line: str) -> bool:
        """Whether it is one of the lines that we read."""
        if " HTTP/1" in line or _OF_A_REQUEST.search(line):
            return False
        if line.startswith("SIMULATED "):  # its findings would be labelled as measured
            raise FileError("That is a mission's simulated log, and diagnose reads real ones.")
        line = line.replace("\xa0", " ")  # as a chat or a web page pastes a space
        if _PERIODIC in line:
            self._add_periodic(_plain(line))
        elif "acceptance rate: " in line or "hit rate: GPU" in line:
            self._add_sequel(_plain(line))
        elif _COMPILED in line:
            self._compiled = True
        elif STARTUP_LINE.search(line):
            self._add_startup(_plain(line))
        else:
            return False
        return True

    def observation(self) -> Observation:
        """Of the engine that was under most strain."""
        starts = [s if s.engines or not s.earlier else s.earlier for s in self._servers.values()]
        engines = [(engine, start) for start in starts for engine in start.engines.values()]
        if not engines:
            lines = starts[-1].lines if starts else []
            return Observation(startup=startup_from_log("\n".join(lines)))
        engine, start = max(engines, key=lambda pair: pair[0].worst_strain)
        # Replicas are started alike, so one's start-up lines serve for another.
        lines = start.lines or max((each.lines for each in starts), key=len)
        notes = self._notes(engine, [each for each, _ in engines])
        # A log viewer puts the newest line first, and two files may overlap.
        samples = tuple(sorted({each.time_s: each for each in engine.worst}.values()))
        return Observation(samples, startup=startup_from_log("\n".join(lines)), notes=notes)

    def _notes(self, engine: _Engine, engines: list[_Engine]) -> tuple[str, ...]:
        notes = []
        if self._restarted:
            notes.append("The server restarted. This is of its last start that had traffic.")
        if self._aggregated:
            notes.append("The log adds up several engines. These figures are of their mean.")
        if self._compiled:
            notes.append(
                "vLLM compiled a kernel while serving, which can stop every reply for seconds and "
                "look like overload. It logs each kernel once: --jit-monitor-verbose shows whether "
                "it keeps happening."
            )
        if engine.lines > WINDOW:
            until = f", up to {engine.worst_ends}" if engine.worst_ends else ""
            notes.append(
                f"Of {engine.lines:,} periodic lines, this is of the worst {WINDOW}{until}."
            )
        if len(engines) > 1:
            peaks = ", ".join(f"{max(s.open for s in each.worst):,.0f}" for each in engines)
            notes.append(
                f"The log has {len(engines)} engines, and this is of the busiest. The most "
                f"requests open on each: {peaks}. If those differ much, look at the router."
            )
        return tuple(notes)

    def _start_of(self, line: str) -> _Start:
        name = _server_name(line)
        if name not in self._servers and len(self._servers) >= _MOST_SERVERS:
            return _Start()
        return self._servers.setdefault(name, _Start())

    def _add_periodic(self, line: str) -> None:
        prefix, marker, rest = line.partition(_PERIODIC)
        figures = _figures(marker + rest)
        if not figures.keys() >= {"Running", "Waiting"}:
            return  # it was cut short
        if summed := _AGGREGATED.search(prefix):
            self._aggregated = True
            figures = _of_mean_engine(figures, int(summed[1]))
        start, number = self._start_of(line), _ENGINE_NUMBER.search(prefix)
        name = number[1] if number else ""
        if name in start.engines or len(start.engines) < _MOST_SERVERS:
            stamps = _TIME.findall(prefix)
            start.latest = start.engines.setdefault(name, _Engine())
            start.latest.add(figures, " ".join(stamps[-1]) if stamps else "")

    def _add_sequel(self, line: str) -> None:
        start = self._servers.get(_server_name(line))
        if not (start and start.latest):
            return
        figures = _figures(line)
        if "GPU" in figures:
            start.latest.amend(prefix_cache_hit_rate=figures["GPU"])
            return
        length = figures.get("Mean acceptance length")
        if "System efficiency" in figures:  # V0's: tokens that a step gave, of those that it could
            drafts = figures.get("Number of speculative tokens", 0)
            length = figures["System efficiency"] * (drafts + 1)
        rate = figures.get("Draft acceptance rate")
        start.latest.amend(acceptance_length=length, acceptance_rate=rate)

    def _add_startup(self, line: str) -> None:
        start = self._start_of(line)
        begins = ARGUMENTS.search(line) or (ENGINE.search(line) and start.engines)
        # Without start-up lines before them, the periodic lines came in an earlier file.
        if begins and start.lines:
            self._restarted |= bool(start.engines)
            earlier = start if start.engines else start.earlier
            start.earlier = None
            start = self._servers[_server_name(line)] = _Start(earlier=earlier)
        if len(start.lines) < _MOST_STARTUP_LINES:
            start.lines.append(line)


def _plain(line: str) -> str:
    """Without colours, and out of the JSON in which Docker and log collectors keep a line."""
    if line.startswith("{"):
        with suppress(ValueError, RecursionError):
            line = " ".join(each for each in json.loads(line).values() if isinstance(each, str))
    return " ".join(_COLOURS.sub("", line).split())


def _server_name(line: str) -> str:
    match = _SERVER.match(line)
    return match[0] if match else ""


def _figures(text: str) -> dict[str, float]:
    """By the log's own names, with a percentage as a share."""
    return {
        _OTHER_NAMES.get(name, name): float(value) / (100 if percent else 1)
        for name, value, percent in _FIELD.findall(text)
    }


def _of_mean_engine(figures: dict[str, float], engines: int) -> dict[str, float]:
    """Limits are for each engine. The line's shares are means already."""
    return {
        name: value if name.endswith(("usage", "rate")) else value / engines
        for name, value in figures.items()
    }


def _sample(time_s: float, figures: dict[str, float]) -> Sample:
    """A deferred request waits for a grammar or a transfer."""
    waiting = figures["Waiting"] + figures.get("Swapped", 0)
    return Sample(
        time_s=time_s,
        running=figures["Running"],
        waiting=max(0, waiting - figures.get("Deferred", 0)),
        kv_cache_usage=figures.get("GPU KV cache usage", figures.get("CPU KV cache usage")),
        prompt_rate=figures.get("Avg prompt throughput"),
        generation_rate=figures.get("Avg generation throughput"),
        finished=figures.get("Finished"),
        preemptions=figures.get("Preemptions", 0),
        prefix_cache_hit_rate=figures.get("Prefix cache hit rate"),
    )


def _strain(sample: Sample) -> float:
    return sample.running + 10 * (sample.waiting + sample.preemptions)
