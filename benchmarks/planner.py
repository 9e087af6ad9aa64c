"""How long a default plan takes for one kind of GPU, and whether the rate that it gives is right.

    python benchmarks/planner.py [speed] [rates] [recorded]

`speed` times the whole `tunelab plan` command, on a terminal so that it draws its progress bar.
`rates` simulates a replica at 90% and 120% of its planned rate, with seeds that the plan did not
see. It tests the search, and says nothing of the simulator's own error.
`recorded` holds the plans against our recordings of real replicas, below and above that rate.
"""

import argparse
import os
import pty
import resource
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import suppress

from tunelab import Goal, Lab, Load, Server, plan, simulate, workload
from tunelab.tuner.fleets import FleetPlan

TARGET_S = 15
MODELS = ("llama-3.1-8b", "llama-3.1-70b", "qwen3-30b-a3b")
RATES = (2, 40, 2000)
TRAFFIC = "--input-tokens 1024 --output-tokens 256 --ttft-ms 500 --tpot-ms 50"
SEEDS = range(1, 6)
DENSE = Server("llama-3.1-8b", max_model_len=8192)
EXPERTS = Server("qwen3-30b-a3b", max_model_len=8192, moe_routing="uniform_random")
RECORDED = {DENSE: Load(1024, 32, rate=40), EXPERTS: Load(256, 64, rate=40)}
SENT = {DENSE: (25.65, 34.2), EXPERTS: (45.72, 60.96)}  # the recordings' requests a second
TAILS = ("p99_ttft_ms", "p99_tpot_ms")


def seconds(words: list[str]) -> str:
    """On the clock, and of CPU time."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "tunelab", *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):  # how Linux says that a terminal has closed
            while more := os.read(ours, 4096):
                drawn += more
    os.close(ours)
    if process.returncode or b"Sizing" not in drawn:
        sys.exit(f"The plan failed, or drew no progress bar: {drawn.decode()}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{time.monotonic() - began:.1f} ({cpu:.1f})"


def speed() -> None:
    columns = " | ".join(f"{rate:,} a second" for rate in RATES)
    print(f"| Seconds (of CPU); target {TARGET_S} | {columns} |")
    print("|---|--:|--:|--:|")
    for model in MODELS:
        words = ["plan", "--model", model, "--gpu", "h100", *TRAFFIC.split(), "--rate"]
        cells = [seconds([*words, str(rate)]) for rate in RATES]
        print(f"| {model} | {' | '.join(cells)} |", flush=True)


def rates() -> None:
    plain = Load(1024, 256)
    cases = {
        "TTFT and TPOT": (plain, Goal(ttft_ms=500, tpot_ms=50)),
        "TPOT alone, loose": (plain, Goal(tpot_ms=200)),
        **{name: (workload(name).load, workload(name).goal) for name in ("SearchQnA", "ChatQnA")},
    }
    print(f"| Model | Traffic | Rate | Of {len(SEEDS)} seeds, held at 90% | Missed at 120% |")
    print("|---|---|--:|--:|--:|")
    for model, size in zip(MODELS, (1, 4, 1), strict=True):
        for name, (load, goal) in cases.items():
            found = plan(Server(model, tensor_parallel_size=size), load.replace(rate=0.01), goal)
            assert isinstance(found, FleetPlan)
            best = found.options[0]
            held = {}
            for fraction in (0.9, 1.2):
                sample = best.replica_load(fraction)
                assert isinstance(sample, Load)
                loads = (sample.replace(seed=seed) for seed in SEEDS)
                held[fraction] = sum(found.holds(simulate(best.server, each)) for each in loads)
            counts = f"{held[0.9]} | {len(SEEDS) - held[1.2]}"
            print(f"| {model} | {name} | {best.replica_rate:g} | {counts} |", flush=True)


def recorded_table() -> Iterator[str]:
    lab, goal = Lab("recorded", gpu="h100"), Goal(ttft_ms=500, tpot_ms=50)
    yield "| Model | Planned rate | Sent | p99 TTFT (ms) | p99 TPOT (ms) | Holds the goal |"
    yield "|---|--:|--:|--:|--:|---|"
    for server, load in RECORDED.items():
        found = plan(server, load, goal, gpu="h100")
        assert isinstance(found, FleetPlan)
        best = found.options[0]
        for rate in SENT[server]:
            fraction = rate / best.replica_rate
            [run] = lab.sweep(best.server, best.replica_load(fraction), repeats=1)
            if run.provenance.origin != "recorded":
                sys.exit(f"The plan for {server.model} has changed. Record {run.load!r}.")
            real, ours = run.summary(), simulate(best.server, run.load).summary()
            tails = " | ".join(f"{real[key]:,.0f} ({ours[key]:,.0f})" for key in TAILS)
            verdict = "Yes" if found.holds(run) else "No"
            sent = f"{best.replica_rate:g} | {rate:g} ({fraction:.0%})"
            yield f"| {server.model} | {sent} | {tails} | {verdict} |"


def recorded() -> None:
    print(*recorded_table(), sep="\n")


def main() -> None:
    parts = {"speed": speed, "rates": rates, "recorded": recorded}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="speed, rates or recorded; by default all")
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
