"""How fast the simulator and the tuner are, on one core, and how they grow with the load.

    python benchmarks/simulator_speed.py AzureLLMInferenceTrace_code.csv

Each case runs at its size and at ten times that. Time is the best of three, with the summary
included. Memory is the peak that Python and NumPy allocate, in a further run.
"""

import argparse
import os
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tunelab import Goal, Load, Server, read_trace, simulate, tune
from tunelab.specs.server import ROUTERS

SERVER = Server("llama-3.1-8b", max_model_len=8192)
GOAL = Goal(ttft_ms=1000, tpot_ms=50)
TODAYS_MODELS = ("qwen3-30b-a3b", "gemma-3-27b", "deepseek-v2-lite", "qwen3.5-27b")
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "synthetic_acceptance_length": 2.5}


def times(load: Load, count: int) -> Load:
    if not (trace := load.trace):
        return load.replace(requests=count * load.count)
    shifts = (turn * (trace.duration + 1) for turn in range(count))
    arrivals = tuple(a._replace(at_s=a.at_s + shift) for shift in shifts for a in trace.arrivals)
    return Load._replaying(replace(trace, arrivals=arrivals))


def seconds(work: Callable[[], object], tries: int = 3) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(tries))


def peak_mib(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def summarise(server: Server, load: Load) -> object:
    return simulate(server, load).summary()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", help="Azure's 2023 code trace")
    trace = read_trace(parser.parse_args().trace)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    chat = Load(512, 128, requests=1000)
    starved = SERVER.replace(num_gpu_blocks_override=600)
    cases: dict[str, tuple[Server, Load, float | None]] = {
        "1,000 requests, one user": (SERVER, chat.replace(concurrency=1), 0.3),
        "1,000 requests, 64 users": (SERVER, chat.replace(concurrency=64), 0.3),
        "1,000 requests, 30 a second": (SERVER, chat.replace(rate=30), 0.3),
        "The same on V0": (SERVER.replace(engine="v0"), chat.replace(rate=30), 0.3),
        "The same, KV-starved": (starved, chat.replace(rate=30), 0.3),
        "Azure code trace": (SERVER, trace, 5),
    }
    # One user is the slowest case, as each step serves only one token.
    for model in TODAYS_MODELS:
        server = SERVER.replace(model=model, vllm_version="current")
        cases[f"1,000 requests, one user, {model}"] = (server, chat.replace(concurrency=1), 0.5)
    drafting = SERVER.replace(speculative_config=NGRAM)
    cases["The same, the 8B with speculation"] = (drafting, chat.replace(concurrency=1), 0.5)
    talk = Load((400, 800), 128, turns=4, api="chat", think_time=2, requests=1000, rate=30)
    cases["1,000 turns of conversations, 30 a second"] = (SERVER, talk, None)
    busy = talk.replace(think_time=0.5, requests=3200, rate=320)
    for router in ROUTERS:
        fleet = SERVER.replace(replicas=32, router=router)
        cases[f"3,200 turns, 32 replicas, {router}"] = (fleet, busy, None)
    print("| Case | Seconds | Target | Time at 10 x | Memory (MiB) | Memory at 10 x |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (server, load, target) in cases.items():
        small, large = (partial(summarise, server, times(load, count)) for count in (1, 10))
        took, held = seconds(small), peak_mib(small)
        growth = f"{seconds(large) / took:.1f} x | {held:.0f} | {peak_mib(large) / held:.1f} x"
        print(f"| {name} | {took:.2f} | {target or ''} | {growth} |", flush=True)
    load = chat.replace(rate=30)
    took, longer = (seconds(partial(tune, SERVER, times(load, n), GOAL), 1) for n in (1, 10))
    print(f"| `tune`, 30 a second | {took:.1f} | 60 | {longer / took:.1f} x | | |")
    took = seconds(partial(tune, SERVER, trace, GOAL), 1)
    print(f"| `tune`, Azure code trace | {took:.1f} | 60 | | | |")


if __name__ == "__main__":
    main()
