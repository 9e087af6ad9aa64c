"""What a server itself said about one run: its log, and /metrics before and after."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tunelab.lab.experiments import Measurement
from tunelab.launch.served import read_page
from tunelab.observe.log import logger_lines
from tunelab.results.run import Run

if TYPE_CHECKING:  # they need Linux, and a recorded lesson does not
    from tunelab.lab.host import Host

_PERIODIC_LINE = "Avg prompt throughput"
_LOG_WAIT_S = 11  # vLLM writes that line every 10 s


@dataclass(frozen=True)
class Transcript:
    log: tuple[str, ...]  # its start-up, then its lines during the run
    scrape_before: str
    scrape_after: str


def transcribe(host: "Host", experiment: Measurement) -> tuple[Run, Transcript]:
    serving = host.serve(experiment.server)
    metrics = f"{serving.url}/metrics"
    begun, before = len(serving.output()), read_page(metrics)
    (run,) = host.measure(experiment, progress=False)
    ended, after = len(serving.output()), read_page(metrics)
    # The next periodic line holds the end of this run, and must not be left to the next one.
    give_up = time.monotonic() + _LOG_WAIT_S
    while _PERIODIC_LINE not in serving.output()[ended:] and time.monotonic() < give_up:
        time.sleep(0.1)
    lines = logger_lines(serving.output()[begun:])
    return run, Transcript((*serving.launch.log, *lines), before, after)
