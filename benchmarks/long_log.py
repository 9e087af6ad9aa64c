"""The time and peak memory of `tunelab diagnose` on a log of 10 MB, and on one of 1 GB.

    python benchmarks/long_log.py

Each log is made up, and piped in. It has one incident, in its middle: a queue behind a limit of 8
sequences. A usual log is mostly lines of requests, here with prompts of up to 1 MB. The other kind
has only periodic lines, which are the slowest to read.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator

PERIODIC = (
    "(APIServer pid=7) INFO {} [loggers.py:347] Engine 000: Avg prompt throughput: 900.0 tokens/s, "
    "Avg generation throughput: 1200.0 tokens/s, Running: {} reqs, Waiting: {} reqs, GPU KV cache "
    "usage: 3.0%, Prefix cache hit rate: 40.0%\n"
)
ACCESS = 'INFO:     10.0.0.1:50524 - "POST /v1/completions HTTP/1.1" 200 OK\n'
REQUEST = "INFO 12-29 10:00:00 [logger.py:43] Received request cmpl-1: prompt: '{}'\n"
INCIDENT_LINES = 30


def pieces(size: int, usual: bool) -> Iterator[bytes]:
    written, line, queued = 0, 0, 0
    while written < size:
        line += 1
        stamp = time.strftime("%m-%d %H:%M:%S", time.gmtime(10 * line))
        text = PERIODIC.format(stamp, 2 + line % 5, 0)
        if written > size / 2 and queued < INCIDENT_LINES:
            text, queued = PERIODIC.format(stamp, 8, 50), queued + 1
        if usual:
            words = 200_000 if line % 500 == 0 else 400
            text += 100 * ACCESS + 5 * REQUEST.format("word " * words)
        written += len(text)
        yield text.encode()


def measure(size: int, usual: bool) -> str:
    command = [sys.executable, "-m", "tunelab", "diagnose", "-", "--json"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert child.stdin and child.stdout
    with child.stdin as pipe:
        pipe.writelines(pieces(size, usual))
    causes = [finding["cause"] for finding in json.load(child.stdout)["findings"]]
    _, _, used = os.wait4(child.pid, 0)
    kind = "usual" if usual else "only periodic lines"
    cpu_s, peak_mb = used.ru_utime + used.ru_stime, used.ru_maxrss / 1000  # kB on Linux
    return f"| {size / 1e6:,.0f} | {kind} | {cpu_s:.1f} | {peak_mb:.0f} | {', '.join(causes)} |"


if __name__ == "__main__":
    print("| Log (MB) | Kind | CPU time (s) | Peak memory (MB) | Found |\n|--:|---|--:|--:|---|")
    for size, usual in ((10**7, True), (10**9, True), (10**9, False)):
        print(measure(size, usual), flush=True)
