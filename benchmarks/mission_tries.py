"""How long a learner waits for a try, in every mission and over several seeds.

python benchmarks/mission_tries.py [SEEDS]

It also audits each of those seeds, and exits 1 if a try takes 2 s or a mission has a flaw.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from statistics import median

from tunelab import Mission
from tunelab.missions.audit import flaws, largest
from tunelab.missions.mission_files import read_mission, shipped
from tunelab.missions.situation import Change, Situation

LIMIT_S = 2


def tries(situation: Situation) -> list[Change]:
    """The last two have the most steps to simulate."""
    running = situation.running
    return [
        situation.answer,
        situation.tempting,
        largest(situation).but(replicas=situation.most_gpus),
        running.but(f"{running.command} --max-num-seqs 1"),
        running.but(f"{running.command} --max-num-seqs 128 --max-num-batched-tokens 128"),
    ]


def timed(situation: Situation) -> Iterator[tuple[float, float]]:
    """Seconds on the clock and of CPU, with the saving of progress and the report."""
    with tempfile.TemporaryDirectory() as folder:
        mission = Mission(situation.name, situation.seed, progress=folder)
        for change in tries(situation):
            mission.restart()
            began, cpu_began = time.perf_counter(), time.process_time()
            mission.try_out(**asdict(change))
            yield time.perf_counter() - began, time.process_time() - cpu_began


def main(seeds: int) -> bool:
    print("| Mission | Median (s) | Slowest (s) | Most CPU time (s) |\n|---|--:|--:|--:|")
    slowest, found = 0.0, []
    for name in shipped():
        situations = [read_mission(name, seed) for seed in range(seeds)]
        clock, cpu = zip(*(pair for each in situations for pair in timed(each)), strict=True)
        print(f"| `{name}` | {median(clock):.2f} | {max(clock):.2f} | {max(cpu):.2f} |", flush=True)
        slowest = max(slowest, *clock)
        found += [f"{name}, seed {s.seed}: {flaw}" for s in situations for flaw in flaws(s)]
    print("\n".join(found) or f"No flaw in {seeds} seeds of each mission.")
    return slowest < LIMIT_S and not found


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 4))
