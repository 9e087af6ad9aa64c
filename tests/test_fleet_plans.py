"""The cheapest fleets: `plan` with traffic and a goal."""

import json
import random
import re
import runpy
from functools import cache
from itertools import pairwise

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

from tunelab import Goal, Load, Mix, Server, TunelabError, plan, plot, simulate, tune, workload
from tunelab.cli import app
from tunelab.cli.plan_summaries import plan_as_text
from tunelab.paths import DATA
from tunelab.specs.trace import Arrival, Trace
from tunelab.specs.values import non_default
from tunelab.tuner import capacity, fleet_search
from tunelab.tuner.probes import probe_of

ONE_GPU = Server("llama-3.1-8b", tensor_parallel_size=1, max_model_len=8192)
HELD = ONE_GPU.replace(max_num_batched_tokens=8192)  # which leaves nothing to vary
LOAD, GOAL = Load((500, 1500), 8, rate=100), Goal(ttft_ms=400, tpot_ms=150)
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "synthetic_acceptance_length": 3}
FLAGS = "--model llama-3.1-8b --tensor-parallel-size 1 --max-num-batched-tokens 8192"
TRAFFIC = "--input-tokens 1000 --output-tokens 8 --rate 100"
remembered, probes = cache(simulate), {}


@pytest.fixture(autouse=True)
def shared_runs(monkeypatch):
    """Plans of one traffic simulate the same runs, whatever their rate and goal."""

    def probe_once(runs, goal):
        key = (*runs, *non_default(goal))
        if key not in probes:
            probes[key] = probe_of(runs, goal)
        return probes[key]

    monkeypatch.setattr(fleet_search, "simulate", remembered)
    monkeypatch.setattr(capacity, "probe_of", probe_once)
    yield
    plt.close("all")


@pytest.fixture
def short_runs(monkeypatch):
    """Quick, and so noisy that a search which trusted its luck would show it."""
    for name in ("FULL", "BRIEF", "PILOT"):
        monkeypatch.setattr(capacity, f"_{name}_REQUESTS", 100)


def replaying(arrivals):
    trace = Trace("trace", tuple(Arrival(*each) for each in arrivals))
    return Load(**trace.ranges, trace=trace)


def fewest(found):
    return found.options[0].gpus if found.options else float("inf")


def test_a_replica_holds_nine_tenths_of_its_rate_and_not_a_fifth_more_on_another_seed():
    found = plan(HELD, LOAD, GOAL)
    [best] = found.options
    below, above = (best.replica_load(part).replace(seed=1) for part in (0.9, 1.2))
    assert below.rate == pytest.approx(0.9 * best.replica_rate) and below.count >= 2000
    assert found.holds(simulate(best.server, below))
    assert not found.holds(simulate(best.server, above))


def test_the_fleet_holds_the_goal_on_one_clock_and_its_figures_add_up():
    found = plan(HELD, LOAD, GOAL, price=3)
    [best] = found.options
    assert best.gpus == best.replicas > 1 and best.met >= 0.99
    assert best.highest_rate - best.replica_rate < 100 <= best.highest_rate
    assert best.cost_per_hour == 3 * best.gpus
    assert best.cost_per_million == pytest.approx(best.cost_per_hour / (100 * 8 * 3600 / 1e6))
    assert best.gpus_with_error >= best.gpus * 100 * (1 + best.error) / best.highest_rate
    assert best.latency_ms["ttft_ms"] <= 400 and list(found.table().gpus) == [best.gpus]
    assert Server.from_command(best.command).max_num_batched_tokens == 8192
    fleet = best.server.replace(replicas=best.replicas, router=best.router)
    assert found.holds(simulate(fleet, LOAD.replace(requests=2000)))


def test_a_goal_that_ignores_the_queue_still_gets_no_more_than_a_replica_can_finish():
    [best] = plan(HELD, LOAD, Goal(tpot_ms=10_000)).options
    flat_out = simulate(best.server, LOAD.replace(rate=None, requests=1000)).summary()
    assert 0.85 < best.replica_rate / flat_out["request_throughput"] < 1.03


def test_more_traffic_never_makes_the_best_plan_cheaper(short_runs):
    draw = random.Random(0)
    rates = sorted(2 ** draw.uniform(0, 11) for _ in range(10))
    server = ONE_GPU.replace(max_num_seqs=256)
    counts = [fewest(plan(server, LOAD.replace(rate=rate), GOAL)) for rate in rates]
    assert counts == sorted(counts) and len(set(counts)) > 3


def test_a_tighter_goal_never_makes_the_best_plan_cheaper(short_runs):
    draw, limits, counts = random.Random(1), {"ttft_ms": 300, "tpot_ms": 60}, []
    server = ONE_GPU.replace(max_num_seqs=256)
    for _ in range(10):
        counts.append(fewest(plan(server, LOAD.replace(rate=1000), Goal(**limits))))
        limits[draw.choice(list(limits))] *= draw.uniform(0.5, 0.9)
    assert all(a <= b for a, b in pairwise(counts)) and len(set(counts)) > 2


def test_a_flag_is_added_only_to_save_gpus(short_runs):
    load, goal = Load(4000, 32, rate=20), Goal(ttft_ms=2000, itl_ms=45)
    tuned, as_given = plan(ONE_GPU, load, goal), plan(HELD, load, goal)
    assert fewest(tuned) < fewest(as_given)
    assert "--max-num-batched-tokens" in tuned.options[0].command
    [light] = plan(ONE_GPU, LOAD.replace(rate=2), GOAL).options
    assert (light.gpus, light.router) == (1, None) and "batched" not in light.command


def test_prices_decide_the_order_and_none_is_invented(short_runs):
    cards = ["a100", "h100"]
    unpriced = plan(HELD, LOAD, GOAL, gpu=cards)
    assert [option.gpu for option in unpriced.options] == ["h100", "a100"]
    assert {(each.cost_per_hour, each.cost_per_million) for each in unpriced.options} == {
        (None,) * 2
    }
    priced = plan(HELD, LOAD, GOAL, price={"H100 SXM": 30, "a100": 1})
    assert [option.gpu for option in priced.options] == cards
    lines, _ = plot.fleets(priced, "ttft_ms").get_legend_handles_labels()
    for line, option in zip(lines, priced.options, strict=True):
        planned, *_, largest = line.get_xydata()
        assert tuple(planned) == (option.latency_ms["ttft_ms"], option.cost_per_hour)
        assert largest[0] < planned[0] and largest[1] == 3 * planned[1]


def test_quantising_is_tried_only_if_allowed_and_shown_only_if_it_saves_gpus(short_runs):
    def weights(rate, *allow):
        found = plan(HELD, LOAD.replace(rate=rate), GOAL, allow=allow)
        return [each.server.quantization for each in found.options]

    assert weights(1000) == weights(1, "quantization") == [None]
    best, *_, plainest = weights(1000, "quantization")
    assert (best, plainest) == ("fp8", None)


def test_speculation_is_held_if_given_and_weighed_if_allowed(short_runs):
    drafting, light = HELD.replace(speculative_config=NGRAM), LOAD.replace(rate=1)
    [held], [weighed] = (plan(drafting, light, GOAL, allow=a).options for a in ((), "speculation"))
    assert held.server.speculative_config and not weighed.server.speculative_config


def test_disaggregation_keeps_prompts_out_of_the_gaps(short_runs):
    load, goal = Load(4000, 32, rate=20), Goal(ttft_ms=2000, itl_ms=20)
    best = plan(HELD, load, goal, allow="disaggregation").options[0]
    assert best.prefill_replicas and best.gpus == best.replicas + best.prefill_replicas
    assert best.gpus < fewest(plan(HELD, load, goal)) and not best.error_is_measured


def test_an_expert_model_is_split_both_ways(short_runs, monkeypatch):
    tried = set()

    def noting(server, load, **options):
        tried.add(server.enable_expert_parallel)
        return simulate(server, load, **options)

    monkeypatch.setattr(fleet_search, "simulate", noting)
    plan(HELD.replace(model="qwen3-30b-a3b", tensor_parallel_size=2), LOAD, Goal(tpot_ms=0.1))
    assert tried == {None, True}


def test_the_error_is_the_measured_one_where_we_have_recordings(short_runs):
    [best] = plan(HELD, LOAD, GOAL, vllm_version="0.9.2").options
    assert best.error_is_measured and 0 < best.error < 1 and best.gpus_with_error >= best.gpus


@pytest.mark.parametrize(
    ("limit", "change"),
    [
        ("kv_cache", {"kv_cache_memory_bytes": 1_200_000_000}),
        ("sequence_limit", {"max_num_seqs": 4}),
        ("step_time", {}),
    ],
)
def test_what_limits_a_replica_is_named(limit, change, short_runs):
    found = plan(HELD.replace(**change), Load(1000, 32, rate=5), Goal(ttft_ms=500, tpot_ms=100))
    assert found.options[0].limit == limit


def test_a_goal_out_of_reach_names_its_limit_and_a_best_that_is_in_reach(short_runs):
    found = plan(HELD, LOAD, Goal(ttft_ms=400, tpot_ms=1))
    [short] = found.shortfalls
    assert not found.options and (short.limit, short.asked_ms) == ("tpot_ms", 1)
    assert f"a TPOT of 1 ms. The best is {short.best_ms:.1f} ms" in plan_as_text(found)
    assert plan(HELD, LOAD, Goal(ttft_ms=400, tpot_ms=1.02 * short.best_ms)).options
    too_small = plan(HELD.replace(model="llama-3.1-70b"), LOAD, GOAL)
    assert too_small.refusals and repr(too_small).endswith("Nothing fits.")


def test_a_trace_is_sized_for_its_bursts():
    even = [(0.1 * number, 2000, 4) for number in range(120)]
    bursts = [(4 * (number // 40) + 0.002 * number, 2000, 4) for number in range(120)]
    calm, bursty = (plan(HELD, replaying(each), GOAL) for each in (even, bursts))
    assert fewest(calm) == 1 < fewest(bursty)
    best = bursty.options[0]
    fleet = best.server.replace(replicas=best.replicas, router=best.router)
    assert GOAL.met(simulate(fleet, bursty.load)).mean() >= 0.99


def test_conversations_and_mixes_are_planned(short_runs):
    agent = workload("AgentQnA").smaller(8)
    [best] = plan(HELD, agent.load.replace(rate=1000), agent.goal).options
    assert best.router == "prefix" and best.replica_load().turns == agent.load.turns
    assert any("--enable-scale-out" in warning for warning in best.warnings)
    mix = Mix(short=Load(100, 8, rate=30), long=Load(2000, 8, rate=10))
    parts = dict(plan(HELD, mix, GOAL).options[0].replica_load().parts)
    assert parts["short"].rate == pytest.approx(3 * parts["long"].rate)


def test_real_replicas_hold_just_below_their_planned_rate_and_miss_above_it():
    table = list(runpy.run_path(DATA.parent / "benchmarks/planner.py")["recorded_table"]())
    assert [row.split()[-2] for row in table[2:]] == 2 * ["Yes", "No"]
    shares = [int(share) for share in re.findall(r"\((\d+)%\)", "".join(table))]
    assert [share < 100 for share in shares] == 2 * [True, False]
    assert "\n".join(table) in (DATA.parent / "docs/planning.md").read_text()


def test_tune_says_when_fewer_gpus_would_do():
    held = HELD.replace(max_num_seqs=64, kv_cache_dtype="auto", enable_prefix_caching=True)
    light = tune(held, LOAD.replace(rate=2), GOAL, gpus=8)
    assert light.winner.replicas == 8 and "does not need 8: on 1, 100%" in repr(light)
    assert "does not need" not in repr(tune(held, LOAD.replace(rate=40), GOAL, gpus=2))


def test_data_parallel_engines_count_among_the_gpus(short_runs):
    held = {"max_num_seqs": 64, "kv_cache_dtype": "auto", "enable_prefix_caching": True}
    two = Server("llama-3.1-8b", data_parallel_size=2, max_num_batched_tokens=8192, **held)
    tuning = tune(two, Load(100, 8, concurrency=8, requests=16), GOAL, gpus=4)
    splits = {(each.server.tensor_parallel_size, each.replicas) for each in tuning.trials}
    assert splits == {(1, 2), (2, 1)} and {each.gpus for each in tuning.trials} == {4}
    with pytest.raises(TunelabError, match="data_parallel_size=2 needs 2 GPUs, and gpus=1"):
        tune(two, LOAD, GOAL)
    [best] = plan(two.replace(tensor_parallel_size=1), LOAD, GOAL).options
    assert best.gpus == 2 * best.replicas


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"load": LOAD.replace(rate=None)}, "or a rate"),
        ({"load": LOAD.replace(concurrency=8)}, "no concurrency"),
        ({"load": LOAD.replace(rate=1e9, requests=1)}, "at most 1,000,000"),
        ({"load": Load(9000, 8, rate=1)}, "max_model_len"),
        ({"load": replaying([(0, 8, 8)] * 2)}, "no rate"),
        ({"load": "trace.csv"}, "a load such as"),
        ({"load": None}, "needs traffic"),
        ({"goal": None}, "a goal such as"),
        ({"share": 99}, "0.99, not 99"),
        ({"price": -1}, "above 0"),
        ({"price": {"h100": 3}, "gpu": ["h100", "l4"]}, "No price is given for l4"),
        ({"price": {"h100": 3, "l4": 1}, "gpu": "l4"}, "not among the GPUs"),
        ({"allow": "magic"}, "allow must be"),
        ({"allow": "speculation"}, "speculative-config"),
        ({"server": HELD.replace(replicas=2)}, "leave out replicas"),
        ({"request_tokens": 100}, "leave out request_tokens"),
    ],
)
def test_bad_input_is_named(wrong, words):
    with pytest.raises(TunelabError, match=words):
        plan(**{"server": HELD, "load": LOAD, "goal": GOAL} | wrong)


def test_the_command_prints_the_contracts_json_and_draws(short_runs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    words = f"plan {FLAGS} --workload AudioQnA --rate 500 --tpot-ms 40 --json --plot ~/cost.svg"
    cards = "--gpu h100 --price 3 --gpu h200 --price 4"
    found = json.loads(CliRunner().invoke(app, f"{words} {cards}", catch_exceptions=False).stdout)
    assert found["goal"] == {"ttft_ms": 200, "tpot_ms": 40, "itl_ms": None}
    assert found["weights_gib"] == pytest.approx(15, abs=0.1) and len(found["options"]) == 2
    for option in found["options"]:
        assert option["cost_per_hour"] == option["gpus"] * {"h100": 3, "h200": 4}[option["gpu"]]
        assert option["met"] >= 0.99 and option["replicas"] and option["kv_cache_tokens"]
    assert "<svg" in (tmp_path / "cost.svg").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (TRAFFIC, "Give a goal"),
        ("--rate 5 --ttft-ms 500", "Give --input-tokens and"),
        ("--ttft-ms 500", "needs traffic"),
        ("--workload ChatQnA", "--rate"),
        (f"{TRAFFIC} --ttft-ms 500 --price cheap", "takes a number"),
        (f"{TRAFFIC} --ttft-ms 500 --price 1 --price 2", "each GPU one price"),
        (f"{TRAFFIC} --ttft-ms 500 --plot notes.txt", "ends in .png"),
    ],
)
def test_the_command_refuses_bad_input(words, cause):
    with pytest.raises(TunelabError, match=cause):
        CliRunner().invoke(app, f"plan {FLAGS} {words}", catch_exceptions=False)
