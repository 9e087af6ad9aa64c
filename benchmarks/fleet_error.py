"""The simulator's error on recorded workloads and hit rates, and on published disaggregated runs.

    python benchmarks/fleet_error.py [RUNS.csv] [--write]

RUNS.csv is as for published_runs.py. Nothing is fitted here. docs/fleets.md gives the method.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import Any

import pandas as pd

from tunelab import Load, Run, Runs, Server, read_runs, simulate
from tunelab.course.workloads import all_workloads
from tunelab.paths import DATA
from tunelab.simulator.clients import Clients
from tunelab.simulator.cluster import Cluster
from tunelab.simulator.known_error import named_in
from tunelab.simulator.request import Request
from tunelab.simulator.setups import prepare
from tunelab.specs.gpus import DEFAULT_GPU, find_gpu

PAGE = DATA.parent / "docs/fleets.md"
TIMES = ("output_throughput", "median_tpot_ms", "median_ttft_ms")
HIT_RATE_TARGET = 5  # points
CONVERSATIONS = Path(__file__).with_name("hit_rate_runs.txt")
OTHER_SEEDS = range(1, 21)
CONFIGS = {
    "moonshotai/Kimi-K2.5": "nvidia--Kimi-K2.5-NVFP4.json",
    "Qwen/Qwen3-32B": "Qwen--Qwen3-32B-FP8.json",
}
ROUNDS = 10  # of requests for each user, as InferenceX sends


def recorded_workloads(recordings: list[Runs]) -> Iterator[dict[str, Any]]:
    """Each GPU recording of a text workload."""
    names = {each.load: each.name for each in all_workloads() if not each.load.images}
    for run, *_ in recordings:
        if not isinstance(load := run.load, Load) or not find_gpu(run.provenance.hardware or ""):
            continue
        if name := names.get(load.replace(concurrency=None, rate=None, requests=None)):
            yield {"workload": name, **_errors(run)}


def _errors(run: Run) -> dict[str, Any]:
    assert run.provenance.settings
    real, ours = run.summary(), _simulated(run).summary()
    return {
        "release": run.provenance.settings.vllm_version,
        "recorded": 100 * (real["prefix_cache_hit_rate"] or 0),
        "simulated": 100 * (ours["prefix_cache_hit_rate"] or 0),
        **{key: 100 * (ours[key] / real[key] - 1) for key in TIMES},
    }


def workload_table(recordings: list[Runs]) -> list[str]:
    rows = pd.DataFrame(recorded_workloads(recordings))
    rows["off"] = (rows.simulated - rows.recorded).abs()
    groups = {
        f"{name}, {release}": g for (release, name), g in rows.groupby(["release", "workload"])
    }
    lines = [
        "| Workload | Runs | Highest hit rate | Error (points) | Throughput | TPOT | TTFT |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, each in (groups | {"**All**": rows}).items():
        times = " | ".join(f"{each[key].median():+.0f}%" for key in TIMES)
        missed = f" (over {HIT_RATE_TARGET})" if each.off.max() > HIT_RATE_TARGET else ""
        hits = f"{each.recorded.max():.1f}% | {each.off.max():.1f}{missed}"
        lines.append(f"| {name} | {len(each)} | {hits} | {times} |")
    return lines


def _hit_percent(run: Run) -> float:
    """Of all prompt tokens, from the GPU's cache or from CPU memory."""
    summary = run.summary()
    on_gpu = summary["prefix_cache_hit_rate"]
    return 100 * float(on_gpu + (1 - on_gpu) * (summary["external_prefix_cache_hit_rate"] or 0))


def _simulated(run: Run, seed: int | None = None) -> Run:
    """The simulator has no CPU, so its default GPU stands in for one, in 16 bits."""
    server, load, about = run.server, run.load, run.provenance
    assert server and isinstance(load, Load) and about.settings and about.hardware
    gpu = about.hardware if find_gpu(about.hardware) else DEFAULT_GPU
    load = load if seed is None else load.replace(seed=seed)
    version = about.settings.vllm_version
    return simulate(server.replace(dtype=None), load, gpu=gpu, vllm_version=version)


def _setup(run: Run) -> str:
    server, about = run.server, run.provenance
    assert server and about.settings
    name = f"{server.replicas}, `{server.router}`" if server.router else "1"
    if server.kv_offloading_size:
        name += f", offloading {server.kv_offloading_size:g} GiB"
    where = "CPU" if about.on_cpu else "GPU"
    prompt = run.requests.input_tokens.mean()
    return f"{where} | {name} | {about.settings.kv_cache_tokens:,} | {prompt:,.0f}"


def _seed(run: Run) -> int:
    assert isinstance(run.load, Load)
    return run.load.seed


def _against(recorded: float, ours: float) -> str:
    missed = f" (**over {HIT_RATE_TARGET}**)" if abs(ours - recorded) > HIT_RATE_TARGET else ""
    return f"{ours:.1f}% | {ours - recorded:+.1f}{missed}"


def _hit_rate_row(runs: Runs) -> str:
    recorded, ours = median(map(_hit_percent, runs)), _hit_percent(_simulated(runs[0]))
    others = [_hit_percent(_simulated(runs[0], seed)) for seed in OTHER_SEEDS]
    return (
        f"| {_setup(runs[0])} | {len(runs)} | {recorded:.1f}% | {_against(recorded, ours)} "
        f"| {median(others):.0f}% ({min(others):.0f} to {max(others):.0f}) |"
    )


def hit_rate_table(conversations: list[Runs]) -> list[str]:
    return [
        "| Recorded on | Replicas | Cache of each | Mean prompt | Runs "
        "| Hit rate | Simulated | Error (points) | With other seeds |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|",
        *sorted(_hit_rate_row(runs) for runs in conversations if _seed(runs[0]) == 0),
    ]


class Replayed(Clients):
    """Each turn is sent when a recording sent it, whenever the reply before it ends."""

    def __init__(self, run: Run, block_size: int) -> None:
        assert run.load
        super().__init__(run.load, block_size)
        self._due = sorted((sent, index) for index, sent in enumerate(run.table.sent_s))

    def receive(self, request: Request, ended: float) -> None:
        pass


def _replayed_hit_percent(run: Run) -> float:
    assert run.server and run.load and run.provenance.hardware
    setup = prepare(run.server, run.load, run.provenance.hardware, None)
    cluster = Cluster(setup.config, setup.constants, run.load)
    cluster.clients = Replayed(run, setup.config.cache.block_size)
    cluster.run()
    last = cluster.samples()[-1]
    return 100 * last.prefix_cache_hits / last.prefix_cache_queries


def round_robin_table(conversations: list[Runs]) -> list[str]:
    rates = {
        _seed(run): (_hit_percent(run), _hit_percent(_simulated(run)), _replayed_hit_percent(run))
        for run, *_ in conversations
        if run.server and run.server.router == "round_robin" and not run.provenance.on_cpu
    }
    rows = pd.DataFrame(rates).T.sort_index()
    rows.loc["**Median of 1 to 3**"] = rows.loc[[1, 2, 3]].median()
    return [
        "| Round-robin's seed | Hit rate | Simulated | Error (points) "
        "| Simulated at the recorded times | Error (points) |",
        "|---|--:|--:|--:|--:|--:|",
        *(
            f"| {seed} | {real:.1f}% | {_against(real, ours)} | {_against(real, replayed)} |"
            for seed, real, ours, replayed in rows.itertuples()
        ),
    ]


def offloading_table(conversations: list[Runs]) -> list[str]:
    lines = [
        "| Mean prompt | Copy rate (GB/s) | Median TTFT (ms) | Error | p95 TTFT (ms) | Error "
        "| Median TPOT (ms) | Error |",
        "|--:|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for run, *_ in conversations:
        real = run.summary()
        if rate := real["kv_offload_load_gb_s"]:
            ours = _simulated(run).summary()
            keys = ("median_ttft_ms", "p95_ttft_ms", "median_tpot_ms")
            cells = " | ".join(
                f"{real[key]:.1f} | {ours[key] / real[key] - 1:+.0%}" for key in keys
            )
            lines.append(f"| {run.requests.input_tokens.mean():,.0f} | {rate:.1f} | {cells} |")
    return lines


def disaggregated(row: Any, folder: Path) -> tuple[int, float, float]:
    """Its users, and their mean TPOT and TTFT in milliseconds."""
    decoder = Server(
        str(folder / "configs" / CONFIGS[row.model_path]),
        tensor_parallel_size=int(row.decode_tp_size),
        enable_expert_parallel=row.decode_moe_ep_size > 1 or None,
        kv_cache_dtype="fp8" if row.system == "gb200" else None,
        max_model_len=row.isl + row.osl,
        max_num_batched_tokens=8192,
        enable_prefix_caching=False,
        vllm_version=row.backend_version,
        replicas=int(row.decode_num_workers),
        prefill_replicas=int(row.prefill_num_workers),
    )
    prefiller = decoder.replace(tensor_parallel_size=int(row.prefill_tp_size))
    users = int(row.decode_batch_size * row.decode_num_workers)
    shortest = 0.8 if row.isl % 1024 == 0 else 1  # InferenceX draws lengths from 80% to 100%
    prompt, reply = ((int(shortest * length), length) for length in (row.isl, row.osl))
    load = Load(prompt, reply, concurrency=users, requests=ROUNDS * users)
    decode, prefill = (prepare(each, load, row.system, None) for each in (decoder, prefiller))
    cluster = Cluster(decode.config, decode.constants, load, prefill_config=prefill.config)
    cluster.run()
    calls = cluster.clients.calls
    tpot = mean((call.ended - call.first_token) / (call.output_tokens - 1) for call in calls)
    return users, 1000 * tpot, 1000 * mean(call.first_token - call.sent for call in calls)


def disaggregated_table(path: Path) -> list[str]:
    """Without the rows whose groups differ in data-parallel size, which a `Server` cannot say."""
    rows = pd.read_csv(path).query("mode == 'disagg' and prefill_attention_dp_size == 1")
    rows = rows.sort_values(["model_path", "decode_tp_size", "isl", "decode_batch_size"])
    lines = [
        "| Disaggregated run | Prefill + decode (replicas x GPUs) | Prompt | Users "
        "| Published TPOT (ms) | Error | Published TTFT (ms) | Error |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    errors = []
    for row in rows.itertuples():
        name = f"{row.model_path.split('/')[1]}, {row.system.removesuffix('_sxm').upper()}"
        users, tpot, ttft = disaggregated(row, path.parent)
        errors.append((tpot / row.silicon_tpot_ms - 1, ttft / row.silicon_ttft_ms - 1))
        lines.append(
            f"| {name} | {row.prefill_num_workers:.0f} x {row.prefill_tp_size:.0f} + "
            f"{row.decode_num_workers:.0f} x {row.decode_tp_size:.0f} | {row.isl:,} | {users:,} "
            f"| {row.silicon_tpot_ms:.1f} | {errors[-1][0]:+.0%} "
            f"| {row.silicon_ttft_ms:,.0f} | {errors[-1][1]:+.0%} |"
        )
    tpot, ttft = pd.DataFrame(errors).abs().median()
    return [*lines, f"| **Median absolute error** | | | | | {tpot:.0%} | | {ttft:.0%} |"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="?")
    parser.add_argument("--write", action="store_true", help=f"put the tables in {PAGE.name}")
    asked = parser.parse_args()
    published = [disaggregated_table(asked.runs)] if asked.runs else []
    recordings = [read_runs(path) for path in sorted((DATA / "recordings").rglob("*.parquet"))]
    conversations = [read_runs(path) for path in named_in(CONVERSATIONS)]
    paused = [of(conversations) for of in (hit_rate_table, round_robin_table, offloading_table)]
    for lines in (workload_table(recordings), *paused, *published):
        table = "\n".join(lines) + "\n"
        print(table)
        if asked.write:
            heading = re.escape(lines[0].split(" | ")[0])
            text = re.sub(rf"(?m)^{heading} \|.*\n(\|.*\n)*", table, PAGE.read_text("utf-8"))
            PAGE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
