"""Hold our load client against `vllm bench serve` on one running vLLM server.

    python benchmarks/compare_clients.py --url http://127.0.0.1:8000 --model M --out comparison.json

The clients take turns, in an order that is reversed every other round. The server's own histograms
are read around each run, as a third opinion. `vllm bench serve` sends text and opens a connection
for each request, so our client also runs with those two habits, to show what each costs.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from tunelab import Load
from tunelab.client.endpoint import Endpoint
from tunelab.client.runner import measure
from tunelab.launch.served import read_page

KEYS = (
    "completed",
    "total_input_tokens",
    "total_output_tokens",
    "output_throughput",
    "median_ttft_ms",
    "median_tpot_ms",
    "mean_itl_ms",
    "mean_ttft_ms",
    "mean_e2el_ms",
)
HISTOGRAMS = {
    "server_itl_ms": "vllm:time_per_output_token_seconds",
    "server_ttft_ms": "vllm:time_to_first_token_seconds",
    "server_e2el_ms": "vllm:e2e_request_latency_seconds",
}


def scrape(url: str) -> dict[str, float]:
    families = text_string_to_metric_families(read_page(f"{url}/metrics"))
    return {sample.name: sample.value for family in families for sample in family.samples}


def server_means(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    """Mean latencies between two scrapes, by the engine's clock; any warm-up is in."""
    grown = {name: value - before.get(name, 0) for name, value in after.items()}
    return {
        key: 1000 * grown[f"{name}_sum"] / grown[f"{name}_count"]
        for key, name in HISTOGRAMS.items()
    }


def ours(
    args: argparse.Namespace, load: Load, *, text: bool = False, reconnect: bool = False
) -> dict[str, Any]:
    endpoint = Endpoint(Endpoint.parse(args.url).base, keep_alive=not reconnect)
    run = measure(endpoint, load.replace(text_prompts=text), model=args.model, warm=True)
    return run.summary() | {"ttfts": run.requests.ttft_ms / 1000}


def theirs(args: argparse.Namespace, load: Load) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        options = {
            "base-url": args.url,
            "model": args.model,
            "tokenizer": args.tokenizer or args.model,
            "dataset-name": "random",
            "random-input-len": load.input_tokens,
            "random-output-len": load.output_tokens,
            "num-prompts": load.count,
            "max-concurrency": load.concurrency,
            "seed": load.seed,  # a new one each run, or its prompts would hit the prefix cache
            "percentile-metrics": "ttft,tpot,itl,e2el",
            "result-filename": result,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        switches = ["--ignore-eos", "--save-result", "--save-detailed", "--disable-tqdm"]
        command = [args.vllm, "bench", "serve", *flags, *switches]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        summary: dict[str, Any] = json.loads(result.read_text())
        return summary


CLIENTS: dict[str, Callable[[argparse.Namespace, Load], dict[str, Any]]] = {
    "tunelab": ours,
    "tunelab, text": partial(ours, text=True),
    "tunelab, reconnecting": partial(ours, reconnect=True),
    "tunelab, text, reconnecting": partial(ours, text=True, reconnect=True),
    "vllm bench serve": theirs,
}


def table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Means over the rounds."""
    return pd.DataFrame(rows).drop(columns="round").groupby(["concurrency", "client"]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tokenizer", help="default: the model")
    parser.add_argument("--vllm", default="vllm", help="the executable that has `bench serve`")
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1, 32, 256])
    parser.add_argument("--tokens", type=int, nargs=2, default=[512, 128], metavar=("IN", "OUT"))
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=list(CLIENTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--about", default="", help="the server and hardware, kept with the rows")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    measure(Endpoint.parse(args.url), Load(*args.tokens, requests=1, warmup=0), model=args.model)
    rows: list[dict[str, Any]] = []
    for turn in range(args.rounds):
        for concurrency in args.concurrency:
            for name in args.clients[:: -1 if turn % 2 else 1]:
                load = Load(*args.tokens, concurrency=concurrency, seed=len(rows))
                before = scrape(args.url)
                summary = CLIENTS[name](args, load)
                row = {"client": name, "concurrency": concurrency, "round": turn + 1}
                row |= {key: summary[key] for key in KEYS}
                opening, later = np.split(1000 * np.asarray(summary["ttfts"]), [concurrency])
                row |= {"opening_ttft_ms": opening.mean(), "later_ttft_ms": later.mean()}
                rows.append(row | server_means(before, scrape(args.url)))
                print(rows[-1], flush=True)
                args.out.write_text(
                    json.dumps({"about": args.about, "runs": rows}, indent=1) + "\n"
                )
    print(table(rows).round(2).to_string())


if __name__ == "__main__":
    main()
