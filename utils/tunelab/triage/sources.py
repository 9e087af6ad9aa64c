"""Telling logs, scrapes and results apart, and reading each file once from start to end."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunelab.errors import FileError, SettingsError
from tunelab.formats.result_files import is_result, read_results
from tunelab.observe.observation import Observation
from tunelab.observe.scrapes import METRIC_LINE, Scrape, observation_of_scrapes, read_scrape
from tunelab.observe.server_log import ServerLog
from tunelab.results.run import Run
from tunelab.results.storage import is_parquet
from tunelab.specs.values import user_path
from tunelab.triage.watch import watch

STANDARD_INPUT = "-"
_URL = re.compile(r"://|^[\w.-]+:\d+(/|$)")  # one with no scheme is told that it needs one
_LONGEST_LINE = 2**16  # characters that are read of a line; the engine's config takes 7,000
_LONGEST_SCRAPE = 100_000  # lines: about 200 engines
_MOST_SCRAPES = 200  # later ones take the place of the last


def read_sources(sources: Sequence[str], seconds: float) -> Observation | list[Run]:
    """Logs and scrapes are all of one server. Results hold runs, each of its own."""
    log, scrapes, runs = ServerLog(), list[Scrape](), list[Run]()
    urls = [source for source in sources if _URL.search(source)]
    if urls[1:]:
        raise SettingsError("Give one URL: each server is diagnosed by itself.")
    for source in (source for source in sources if source not in urls):
        path = user_path(source)
        if _holds_runs(path) or not _read_text(path, log, scrapes):
            runs += _runs_in(path)
    if runs and (log or scrapes or urls):
        raise SettingsError("Give either result files, or one server's log, scrapes and URL.")
    if urls:
        scrapes = watch(urls[0], seconds)
    return runs or _joined(log.observation(), scrapes)


def _holds_runs(path: Path) -> bool:
    try:
        return path.is_dir() or is_parquet(path)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None


def _runs_in(path: Path) -> list[Run]:
    if _holds_runs(path) or (path.is_file() and is_result(path)):
        return list(read_results(path))
    raise FileError(
        f"{path} has none of vLLM's start-up or periodic lines (`Avg prompt throughput`), no "
        "`vllm:` metric, and no result. For a log, save standard error too, and start the server "
        "without --disable-log-stats."
    )


def _read_text(path: Path, log: ServerLog, scrapes: list[Scrape]) -> bool:
    """Whether it held anything of vLLM's. A paste may hold a log and several scrapes."""
    page: dict[str, str] = {}  # lines, by their series
    found = False

    def end_page() -> None:
        scrape = read_scrape(page.values())
        if any(name.startswith("vllm:") for name, _ in scrape.counts):
            scrapes[_MOST_SCRAPES - 1 :] = [scrape]
        page.clear()

    for line in _lines(path):
        if not METRIC_LINE.match(line):
            found |= log.add(line)
            continue
        found |= "vllm:" in line
        series = line.rpartition("}")[0] or line.split()[0]
        if series in page:
            end_page()
        if len(page) >= _LONGEST_SCRAPE:
            raise FileError(f"{path} has a scrape of over {_LONGEST_SCRAPE:,} of vLLM's series.")
        page[series] = line
    end_page()
    return found


def _lines(path: Path) -> Iterator[str]:
    """A line is cut short, as it may quote a prompt of any length."""
    try:
        with ExitStack() as files:
            raw: Any = sys.stdin.buffer
            if str(path) != STANDARD_INPUT:
                opener = gzip.open if path.suffix == ".gz" else open
                raw = files.enter_context(opener(path, "rb"))
            text = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), "replace")
            continues = False
            while line := text.readline(_LONGEST_LINE):
                if not continues:
                    yield line
                continues = not line.endswith("\n")
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is not a whole gzip file"
        raise FileError(f"Cannot read {path}: {reason}.") from None


def _joined(logged: Observation, scrapes: list[Scrape]) -> Observation:
    """The log has the longer timeline and the flags. The scrapes have the totals."""
    if not scrapes:
        return logged
    scraped = observation_of_scrapes(scrapes)
    unsaid = {
        name: getattr(scraped.startup, name)
        for name in ("api_processes", "cache_flags", "enable_prefix_caching", "kv_cache_tokens")
        if getattr(logged.startup, name) is None
    }
    watched = scrapes[-1].time_s is not None  # of now, and so of the same time as its totals
    use_log = any(sample.open for sample in logged.samples) and not watched
    return Observation(
        logged.samples if use_log else scraped.samples,
        scraped.totals,
        replace(logged.startup, **unsaid),
        (*logged.notes, *scraped.notes),
    )
