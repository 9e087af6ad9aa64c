"""How much of the API process's work for a token is the sending of its chunk.

    python benchmarks/stream_interval.py VLLM

VLLM is the `vllm` program of 0.36.0. It needs no GPU, as modelless_executor.py stands in for the
model. The API process is vLLM's own, and its CPU time is measured at several `--stream-interval`.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path
from statistics import linear_regression, median

from tunelab import Lab, Load, Server
from tunelab.launch.ports import Port
from tunelab.launch.processes import Guarded
from tunelab.launch.random_weights import write_model_folder
from tunelab.launch.served import read_page, served_models
from tunelab.specs.models import model_shape

MODEL = "llama-3.1-8b"
INTERVALS = (1, 2, 5, 20)
USERS = 256
SHORT, LONG = 100, 600  # tokens in a reply; their difference leaves out the cost of a request
REPEATS = 3
FLAGS = (
    *("--distributed-executor-backend", "modelless_executor.ModellessExecutor"),
    *("--no-async-scheduling", "--enforce-eager", "--max-model-len", "2048"),
    *("--max-num-seqs", str(USERS)),
)
VARIABLES = {
    "PYTHONPATH": str(Path(__file__).parent.resolve()),
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
}


def cpu_seconds(url: str) -> float:
    page = read_page(f"{url}/metrics", 10)
    return float(re.findall(r"^process_cpu_seconds_total (\S+)", page, re.MULTILINE)[0])


def cost_of(url: str, reply_tokens: int) -> float:
    """The API process's CPU seconds for one reply to each user."""
    before = cpu_seconds(url)
    load = Load(64, reply_tokens, concurrency=USERS, requests=USERS)
    [run] = Lab(url, max_concurrency=0).sweep(Server(MODEL), load, repeats=1)
    assert run.table.output_tokens.sum() == USERS * reply_tokens
    return cpu_seconds(url) - before


def token_us(program: Path, folder: Path, interval: int) -> float:
    port = Port()
    command = [str(program), "serve", str(folder), *port.flags, *FLAGS]
    command += ["--stream-interval", str(interval)]
    vllm = Guarded(command, os.environ | VARIABLES, folder / "log")
    try:
        while not served_models(port.url):
            if vllm.wait(0.5) is not None:
                raise SystemExit(vllm.output())
        cost_of(port.url, SHORT)  # to warm up
        more = [cost_of(port.url, LONG) - cost_of(port.url, SHORT) for _ in range(REPEATS)]
        return 1e6 * median(more) / (USERS * (LONG - SHORT))
    finally:
        vllm.stop()
        port.release()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vllm", type=Path)
    program = parser.parse_args().vllm
    with tempfile.TemporaryDirectory() as folder:
        write_model_folder(Path(folder), model_shape(MODEL), None)
        costs = [token_us(program, Path(folder), interval) for interval in INTERVALS]
    chunk, token = linear_regression([1 / interval for interval in INTERVALS], costs)
    print("| `--stream-interval` |", " | ".join(map(str, INTERVALS)), "|")
    print("| CPU for each token (µs) |", " | ".join(f"{cost:.1f}" for cost in costs), "|")
    print(f"A chunk takes {chunk:.1f} µs and a token {token:.1f}: {chunk / (chunk + token):.0%}.")


if __name__ == "__main__":
    main()
