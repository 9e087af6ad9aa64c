"""Running each load client as a whole command against the paced server, and what that cost."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from paced_server import MODEL
from tunelab.launch.served import read_page

PROMPT_TOKENS = 32
_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"  # the other clients cannot run without one


@dataclass(frozen=True)
class Job:
    url: str
    requests: int
    tokens: int
    rate: float | None = None  # Poisson arrivals a second
    users: int | None = None


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    truth: dict[str, float]
    cpu_s: float
    wall_s: float
    peak_bytes: int  # of its largest process


@contextmanager
def paced(first_ms: float, gap_ms: float) -> Iterator[str]:
    script = Path(__file__).with_name("paced_server.py")
    command = [sys.executable, str(script), str(first_ms), str(gap_ms)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def tunelab(job: Job) -> list[object]:
    pace = ["--rate", job.rate] if job.rate else ["--concurrency", job.users]
    return [
        *(sys.executable, "-m", "tunelab", "bench", "--url", job.url, "--out", "result.parquet"),
        *("--input-tokens", PROMPT_TOKENS, "--output-tokens", job.tokens),
        *("--requests", job.requests, *pace),
    ]


def vllm(executable: Path, job: Job) -> list[object]:
    return [
        *(executable, "bench", "serve", "--base-url", job.url, "--model", MODEL),
        *("--tokenizer", _TOKENIZER, "--dataset-name", "random", "--ignore-eos", "--disable-tqdm"),
        *("--random-input-len", PROMPT_TOKENS, "--random-output-len", job.tokens),
        *("--num-prompts", job.requests, "--request-rate", job.rate),
        *("--save-result", "--result-filename", "result.json"),
    ]


def aiperf(executable: Path, job: Job) -> list[object]:
    return [
        *(executable, "profile", "--url", job.url, "--model", MODEL, "--tokenizer", _TOKENIZER),
        *("--endpoint-type", "completions", "--streaming", "--use-server-token-count"),
        *("--isl", PROMPT_TOKENS, "--osl", job.tokens, "--ui-type", "none"),
        *("--request-count", job.requests, "--request-rate", job.rate),
        *("--no-gpu-telemetry", "--no-server-metrics", "--artifact-dir", "."),
    ]


def run(command: list[object], job: Job) -> Outcome:
    with tempfile.TemporaryDirectory() as name, (log := Path(name, "log")).open("wb") as output:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), cwd=name, stdout=output, stderr=output)
        status, cpu_s, peak_bytes = _wait(process)
        wall_s = time.monotonic() - began
        if status:
            sys.exit(f"{command[0]} failed:\n{log.read_text()[-3000:]}")
        (result,) = [*Path(name).glob("result.*"), *Path(name).glob("profile_export_aiperf.json")]
        # Not read here: on Linux, a child's peak memory starts from its parent's.
        show = [sys.executable, "-m", "tunelab", "show", "--json", str(result)]
        (summary,) = json.loads(subprocess.check_output(show))
    return Outcome(summary, json.loads(read_page(f"{job.url}/truth")), cpu_s, wall_s, peak_bytes)


def _wait(process: subprocess.Popen[bytes]) -> tuple[int, float, int]:
    """Workers that a client does not wait for are missing from its own count, so we watch them."""
    parent, watched = psutil.Process(process.pid), {}
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            for each in [parent, *parent.children(recursive=True)]:
                watched[each.pid] = sum(each.cpu_times()[:2])
        time.sleep(0.5)
    _, process.returncode, usage = ended
    cpu_s = max(usage.ru_utime + usage.ru_stime, sum(watched.values()))
    return process.returncode, cpu_s, 1024 * usage.ru_maxrss
