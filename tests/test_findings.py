"""The rules of `tunelab diagnose`, on simulated servers with a known fault and on written lines."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulated_evidence import GAPS, TOKENS, histogram, log_of, page, periodic, scrape_of
from tunelab import Load, Mix, Server, diagnose, simulate
from tunelab.triage.examination import examine
from tunelab.triage.identity import Given
from tunelab.triage.sources import read_sources

DENSE = Server("llama-3.1-8b", max_model_len=32768)
SHORT = DENSE.replace(max_model_len=8192)
KNOWN = Given(model="llama-3.1-8b", gpu="h100")


@pytest.fixture(scope="module")
def examined(tmp_path_factory):
    path = tmp_path_factory.mktemp("evidence") / "server.log"

    def read(*texts, given=None):
        path.write_text("\n".join(texts) + "\n")
        return examine(read_sources([str(path)], 0), given or Given())

    return read


def evidence_of(server, load):
    run = simulate(server, load, vllm_version="current")
    return log_of(run), scrape_of(run)


def causes(examination):
    return [finding.cause for finding in examination.findings]


def gain_of(prediction):
    told = re.search(r"throughput (\S+) to (\S+)", prediction)
    before, after = (float(each.replace(",", "")) for each in told.groups())
    return after / before


def lines(*rows, **figures):
    return "\n".join(periodic(10 * at, *row, **figures) for at, row in enumerate(rows))


@pytest.mark.parametrize(
    ("cause", "server", "load"),
    [
        ("overload", DENSE, Load(512, 128, rate=100, requests=2500)),
        # Prefill saturates the GPU, so the cache fills and the queue grows. More cache is no cure.
        ("overload", DENSE, Load(4000, 200, rate=20, requests=600)),
        ("overload", DENSE.replace(max_num_seqs=256), Load(1000, 100, rate=70, requests=2000)),
        ("kv_cache", SHORT.replace(kv_cache_memory_bytes=2**31), Load(1024, 512, concurrency=48)),
        (  # it never preempts
            "kv_cache",
            SHORT.replace(num_gpu_blocks_override=200),
            Load(4000, 100, concurrency=32, requests=160),
        ),
        ("sequence_limit", DENSE.replace(max_num_seqs=8), Load(512, 128, rate=20, requests=400)),
        ("sequence_limit", DENSE.replace(max_num_seqs=4), Load(512, 128, concurrency=64)),
        ("eager", DENSE.replace(enforce_eager=True), Load(512, 128, concurrency=4, requests=40)),
        ("eager", DENSE.replace(optimization_level=0), Load(512, 128, rate=4, requests=120)),
        (
            "long_prefills",
            DENSE,
            Mix(
                chat=Load(256, 256, concurrency=16, requests=200),
                documents=Load(16000, 16, rate=0.5, requests=15),
            ),
        ),
        (
            "prefix_misses",
            DENSE.replace(enable_prefix_caching=False),
            Load(4000, 64, prefix_tokens=3800, rate=5, requests=150),
        ),
        (
            "token_budget",
            DENSE.replace(max_num_batched_tokens=128, max_num_seqs=128),
            Load(1024, 64, concurrency=64, requests=400),
        ),
        ("client_limit", DENSE, Load(256, (100, 300), concurrency=100, requests=2000)),
    ],
)
def test_the_fault_that_was_built_in_comes_first(examined, cause, server, load):
    assert causes(examined(*evidence_of(server, load)))[0] == cause


@pytest.mark.parametrize(
    "load",
    [
        Load(512, 128, concurrency=16, requests=600),
        Load(512, 128, concurrency=256, requests=1500),
        Load(2048, 256, concurrency=8, requests=100),
        Load(256, 3000, rate=2, requests=100),  # its batch fills for half a minute
        Load(4000, 200, prefix_tokens=3800, rate=10, requests=400),
        *(Load(512, 128, rate=30, requests=1500, seed=seed) for seed in range(3)),
    ],
)
def test_a_healthy_server_gets_no_finding(examined, load):
    assert causes(examined(*evidence_of(DENSE, load))) == []


def test_a_remedy_is_tried_in_the_simulator(examined):
    load = Load(512, 128, concurrency=64, requests=256)
    (finding,) = examined(*evidence_of(DENSE.replace(max_num_seqs=8), load), given=KNOWN).findings
    assert finding.predictions[0].startswith("Simulated, with --max-num-seqs 64: ")
    limited, lifted = (
        simulate(DENSE.replace(max_num_seqs=limit), load, vllm_version="current").summary()
        for limit in (8, 64)
    )
    real = lifted["output_throughput"] / limited["output_throughput"]
    assert gain_of(finding.predictions[0]) == pytest.approx(real, rel=0.2)


def test_naming_the_model_does_not_hide_a_limit_whose_flag_is_unknown(examined):
    log, scrape = evidence_of(
        DENSE.replace(max_num_seqs=8), Load(512, 128, concurrency=64, requests=800)
    )
    pasted = "\n".join(line for line in log.splitlines() if "Running" in line)
    for evidence in (scrape, pasted):
        finding = examined(evidence, given=KNOWN).findings[0]
        assert finding.cause == "sequence_limit"
        assert gain_of(finding.predictions[0]) > 2


@pytest.mark.parametrize("has_log", [True, False])
def test_a_cache_that_no_flag_made_small_is_simulated_at_its_real_size(examined, has_log):
    small = SHORT.replace(kv_cache_memory_bytes=2**31)
    log, scrape = evidence_of(small, Load(1024, 512, concurrency=48))
    log = log.replace("kv_cache_memory_bytes", "something_else") if has_log else ""
    found = examined(log, scrape, given=KNOWN)
    assert causes(found)[0] == "kv_cache" and gain_of(found.findings[0].predictions[0]) > 1.3
    assert "GiB smaller than we expect" in " ".join(found.notes)


def test_a_cache_of_the_expected_size_gets_no_note(examined):
    found = examined(*evidence_of(DENSE, Load(512, 128, concurrency=8)), given=KNOWN)
    notes = " ".join(found.notes)
    assert "when simulated" in notes and "smaller" not in notes


@pytest.mark.parametrize(("prompt", "cause"), [(4000, "sequence_limit"), (600_000, "overload")])
def test_a_batch_just_short_of_its_limit_is_at_it_unless_its_steps_are_full(
    examined, prompt, cause
):
    start = "non-default args: {'max_num_seqs': 16, 'max_num_batched_tokens': 8192}"
    assert causes(examined(start, lines((14, 48, 1, prompt, 2000))))[0] == cause


def test_overload_is_told_how_many_replicas_it_needs(examined):
    evidence = evidence_of(DENSE, Load(2000, 50, rate=30, requests=900))
    finding = examined(*evidence, given=KNOWN).findings[0]
    assert finding.cause == "overload" and "capacity, not a flag" in finding.remedy
    assert re.fullmatch(r"Simulated, .* need [23] replicas\.", finding.predictions[0])


def test_only_the_simulator_shows_that_a_quiet_server_is_slow(examined):
    slow = lines(*[(n, 0, 1, 100 * n, 25 * n) for n in (3, 4, 2, 4, 3)], more="Finished: 6 reqs, ")
    assert causes(examined(slow)) == []
    assert causes(examined(slow, given=KNOWN)) == ["eager", "slow_steps"]
    graphs = Given(server=SHORT, gpu="h100")
    assert causes(examined(slow, given=graphs)) == ["slow_steps"]
    assert causes(examined(slow, given=Given(server=SHORT, gpu="l4"))) == []


def test_eager_mode_on_experts_is_judged_by_the_weights_that_a_step_reads(examined):
    server = Server("qwen3-30b-a3b", max_model_len=8192, enforce_eager=True)
    run = simulate(server, Load(128, 128, concurrency=1, requests=10), vllm_version="current")
    assert diagnose(run).bottleneck == "eager mode"
    engine = "Initializing a V1 LLM engine (v0.36.0) with config: model='m', enforce_eager=True"
    start = f"{engine}\nModel loading took 56.9 GiB"
    log, card = lines(*[(1, 0, 1, 40, 40)] * 4), Given(gpu="h100")
    assert causes(examined(start, log, given=card)) == []  # a dense model of that size needs 18 ms
    assert causes(examined(start, "Using TRITON MoE backend", log, given=card)) == ["eager"]


@pytest.mark.parametrize(
    ("line", "poor"),
    [
        ("Mean acceptance length: 1.03, Drafted: 9 tokens, Avg Draft acceptance rate: 1.0%", True),
        ("Mean acceptance length: 2.50, Avg Draft acceptance rate: 50.1%", False),
        ("Mean acceptance length: 1.55, Avg Draft acceptance rate: 55.0%", False),  # one draft
        ("Draft acceptance rate: 4.0%, Mean acceptance length: 1.12, Accepted: 9 tokens", True),
        (
            "Draft acceptance rate: 0.0, System efficiency: 0.25, Number of speculative tokens: 3",
            True,
        ),
    ],
)
def test_poor_drafts_are_found_in_each_wording(examined, line, poor):
    found = examined(periodic(0, 4), f"SpecDecoding metrics: {line}")
    assert causes(found) == (["low_acceptance"] if poor else [])


def test_n_grams_that_seldom_match_cost_little(examined):
    def scrape(drafts):
        counts = {"num_drafts": drafts, "num_draft_tokens": 3 * drafts, "num_accepted_tokens": 5}
        named = {f"spec_decode_{name}_total": count for name, count in counts.items()}
        return page(named | {"generation_tokens_total": 10_000})

    assert causes(examined(scrape(9_900))) == ["low_acceptance"]
    assert causes(examined(scrape(100))) == []


@pytest.mark.parametrize(("latency_s", "expected"), [(2.1, []), (5.0, ["api_server"])])
def test_time_outside_the_engine_is_the_api_servers(examined, latency_s, expected):
    counts = histogram("inter_token_latency_seconds", np.full(1000, 0.02), GAPS)
    means = {"e2e_request_latency": latency_s, "request_queue_time": 0, "request_inference_time": 2}
    for name, mean in means.items():
        counts |= {f"{name}_seconds_sum": 10 * mean, f"{name}_seconds_count": 10}
    assert causes(examined(page(counts))) == expected


@pytest.mark.parametrize(("largest_step", "expected"), [(900, ["client_limit"]), (8000, [])])
def test_a_cap_is_told_from_users_who_start_together(examined, largest_step, expected):
    counts = histogram("iteration_tokens_total", [16] * 99 + [largest_step], TOKENS)
    counts |= histogram("request_prompt_tokens", [512] * 50, TOKENS)
    found = examined(lines(*[(16,)] * 5), page(counts))
    assert causes(found) == expected
    assert expected or "the limit is in the client" in " ".join(found.notes)


def test_a_long_prompt_shows_as_a_crawl_with_no_prompt_throughput(examined):
    (finding,) = examined(lines((2, 0, 20, 0, 0.9), (2, 0, 24, 0, 0.9))).findings
    assert finding.cause == "long_prefills" and finding.check


def test_a_request_that_can_never_run_blocks_the_queue(examined):
    finding = examined(lines((1, 0, 5, 0, 40), (0, 1, 0, 0, 0))).findings[0]
    assert finding.cause == "kv_cache" and "larger than the whole cache" in finding.evidence[0]


def test_a_level_batch_is_only_a_lead_until_the_flags_are_known(examined):
    queue = lines(*[(8, 50, 3, 4000, 1000)] * 3)
    assert examined(queue).findings[0].check
    for flag in ("max_num_seqs", "max_num_active_seqs"):
        (finding,) = examined(f"non-default args: {{'{flag}': 8}}", queue).findings
        assert finding.cause == "sequence_limit" and not finding.check
        assert f"--{flag.replace('_', '-')}" in finding.remedy


FIGURE = st.sampled_from([0, 1, 2, 100, 1024, 10**9])
SERIES = [
    *("generation_tokens_total", "prompt_tokens_total", "num_preemptions_total"),
    *("request_success_total", "prefix_cache_hits_total", "prefix_cache_queries_total"),
    *("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"),
    *(f"spec_decode_num_{name}_total" for name in ("drafts", "draft_tokens", "accepted_tokens")),
    *(
        f"{name}_{part}"
        for name in (
            *("request_prompt_tokens", "request_generation_tokens", "iteration_tokens_total"),
            *("inter_token_latency_seconds", "request_queue_time_seconds"),
            *("e2e_request_latency_seconds", "request_inference_time_seconds"),
        )
        for part in ("sum", "count", 'bucket{le="0"}', 'bucket{le="2000"}', 'bucket{le="+Inf"}')
    ),
]


@given(
    st.lists(st.tuples(FIGURE, FIGURE, st.sampled_from([0, 50, 100]), FIGURE, FIGURE), max_size=6),
    st.lists(st.fixed_dictionaries(dict.fromkeys(SERIES, FIGURE)), min_size=1, max_size=2),
    st.sampled_from(["", "non-default args: {'max_num_seqs': 2, 'enforce_eager': True}"]),
)
def test_figures_that_contradict_one_another_break_nothing(examined, rows, scrapes, start):
    for finding in examined(start, lines(*rows), *map(page, scrapes)).findings:
        assert finding.evidence and finding.remedy


@pytest.mark.parametrize(("waiting", "found"), [(0, []), (8, ["overload"])])
def test_a_batch_that_fills_while_the_work_keeps_pace_is_no_overload(examined, waiting, found):
    """The figures are a real server's, as one short load gave way to the next."""
    drafts = (
        "(APIServer pid=7) INFO 12-29 10:00:00 [metrics.py:136] "
        "SpecDecoding metrics: Mean acceptance length: 2.99, "
        "Accepted throughput: 1402.25 tokens/s, Drafted throughput: 2824.49 tokens/s, "
        "Accepted: 2806 tokens, Drafted: 5652 tokens, Verified: 5652 tokens, "
        "Per-position acceptance rate: 0.993, 0.993, 0.000, 0.000, Avg Draft acceptance rate: 49.6%"
    )
    examination = examined(
        periodic(0, 0, 0, 0, 18313, 2114, "Finished: 265 reqs, "),
        drafts,
        periodic(2, 48, 0, 58.9, 14902, 1617, "Finished: 21 reqs, "),
        periodic(4, 112, waiting, 54.2, 19765, 5759, "Finished: 146 reqs, "),
    )
    assert causes(examination) == found
