"""Hold our load client against `vllm bench serve` on one running vLLM server.

    python benchmarks/compare_clients.py --url http://127.0.0.1:8000 --model M --out comparison.json

The clients take turns, in an order that is reversed every other round. The server's own histograms
are read around each run, as a third opinion.
"""

import argparse
import json
import subprocess
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from tunelab import Load
from tunelab.client.endpoint import Endpoint
from tunelab.client.runner import measure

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
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


def server_means(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    """Mean latencies between two scrapes, by the engine's clock; each client's warm-up is in."""
    grown = {name: value - before.get(name, 0) for name, value in after.items()}
    return {
        key: 1000 * grown[f"{name}_sum"] / grown[f"{name}_count"]
        for key, name in HISTOGRAMS.items()
    }


def ours(args: argparse.Namespace, load: Load) -> dict[str, Any]:
    return measure(Endpoint.parse(args.url), load, model=args.model).summary()


def ours_with_text(args: argparse.Namespace, load: Load) -> dict[str, Any]:
    """`vllm bench serve` sends text, so this arm shows what the server's tokenizer costs."""
    return ours(args, load.replace(text_prompts=True))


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
        switches = ["--ignore-eos", "--save-result", "--disable-tqdm"]
        command = [args.vllm, "bench", "serve", *flags, *switches]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        summary: dict[str, Any] = json.loads(result.read_text())
        return summary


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
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--about", default="", help="the server and hardware, kept with the rows")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    clients = [("tunelab", ours), ("tunelab, text", ours_with_text), ("vllm bench serve", theirs)]
    rows: list[dict[str, Any]] = []
    for turn in range(args.rounds):
        for concurrency in args.concurrency:
            for name, client in clients[:: -1 if turn % 2 else 1]:
                load = Load(*args.tokens, concurrency=concurrency, seed=len(rows))
                before = scrape(args.url)
                summary = client(args, load)
                row = {"client": name, "concurrency": concurrency, "round": turn + 1}
                row |= {key: summary[key] for key in KEYS}
                rows.append(row | server_means(before, scrape(args.url)))
                print(rows[-1], flush=True)
                args.out.write_text(
                    json.dumps({"about": args.about, "runs": rows}, indent=1) + "\n"
                )
    print(table(rows).round(2).to_string())


if __name__ == "__main__":
    main()
