"""Hold our load client against `vllm bench serve` on one running vLLM server.

    python benchmarks/compare_clients.py --url http://127.0.0.1:8000 --model M --out comparison.json

The clients take turns, and each goes first in every other round. The server's own histograms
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
)
STEP_GAP = "vllm:time_per_output_token_seconds"


def server_totals(url: str) -> tuple[float, float]:
    """The sum (s) and number of gaps between tokens, as the engine timed them."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return values.get(f"{STEP_GAP}_sum", 0.0), values.get(f"{STEP_GAP}_count", 0.0)


def ours(args: argparse.Namespace, load: Load) -> dict[str, Any]:
    return measure(Endpoint.parse(args.url), load, model=args.model).summary()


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
            "result-filename": result,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        switches = ["--ignore-eos", "--save-result", "--disable-tqdm"]
        command = [args.vllm, "bench", "serve", *flags, *switches]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        summary: dict[str, Any] = json.loads(result.read_text())
        return summary


def table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Means over the rounds, and how far ours lies from theirs, in percent."""
    means = pd.DataFrame(rows).groupby(["concurrency", "client"]).mean().unstack("client")
    columns: dict[tuple[str, str], Any] = {}
    for key in ("output_throughput", "median_tpot_ms"):
        a, b = means[key, "tunelab"], means[key, "vllm bench serve"]
        columns |= {
            (key, "tunelab"): a,
            (key, "vllm bench serve"): b,
            (key, "%"): 100 * (a / b - 1),
        }
    return pd.DataFrame(columns)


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
    clients = [("tunelab", ours), ("vllm bench serve", theirs)]
    rows: list[dict[str, Any]] = []
    for turn in range(args.rounds):
        for concurrency in args.concurrency:
            for name, client in clients[:: -1 if turn % 2 else 1]:
                load = Load(*args.tokens, concurrency=concurrency, seed=len(rows))
                before = server_totals(args.url)
                summary = client(args, load)
                after = server_totals(args.url)
                gap_ms = 1000 * (after[0] - before[0]) / (after[1] - before[1])
                row = {"client": name, "concurrency": concurrency, "round": turn + 1}
                rows.append(row | {key: summary[key] for key in KEYS} | {"server_itl_ms": gap_ms})
                print(rows[-1], flush=True)
                args.out.write_text(
                    json.dumps({"about": args.about, "runs": rows}, indent=1) + "\n"
                )
    print(table(rows).round(2).to_string())


if __name__ == "__main__":
    main()
