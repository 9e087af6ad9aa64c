"""`--stream-interval`, as simulated and as diagnosed."""

import re

import pytest

from simulated_evidence import log_of, scrape_of
from tunelab import Load, Server, simulate
from tunelab.triage.examination import examine
from tunelab.triage.identity import Given
from tunelab.triage.sources import read_sources

SERVER = Server("llama-3.1-8b", vllm_version="current")
SMALL = Server("qwen2.5-1.5b", vllm_version="current")
CROWD = Load(64, (200, 400), concurrency=512, requests=1024)
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "synthetic_acceptance_length": 2.5}


@pytest.mark.parametrize(
    ("interval", "tokens", "chunks"), [(2, 100, 51), (5, 100, 21), (20, 100, 6), (20, 600, 31)]
)
def test_a_reply_has_as_many_chunks_as_vllm_0_36_sends(interval, tokens, chunks):
    run = simulate(SERVER.replace(stream_interval=interval), Load(64, tokens, concurrency=4))
    assert set(run.table.chunk_s.map(len)) == {chunks}


@pytest.mark.parametrize("drafts", [None, NGRAM])
def test_one_user_waits_no_longer_for_the_first_token_or_the_last(drafts):
    server = SERVER.replace(speculative_config=drafts)
    each, batched = (
        simulate(server.replace(stream_interval=interval), Load(512, 201)).summary()
        for interval in (1, 10)
    )
    for name in ("mean_ttft_ms", "mean_e2el_ms"):
        assert batched[name] == pytest.approx(each[name], rel=0.01)
    assert batched["median_itl_ms"] == pytest.approx(10 * each["mean_tpot_ms"], rel=0.05)


def test_it_frees_an_api_process_that_hundreds_of_streams_had_filled():
    each, batched = (simulate(SMALL.replace(stream_interval=n), CROWD).summary() for n in (1, 10))
    assert batched["output_throughput"] > 1.3 * each["output_throughput"]
    assert "not calibrated for a stream_interval" in batched["warnings"][0]


def test_a_chunk_is_not_taken_for_a_slow_step():
    run = simulate(SERVER.replace(stream_interval=20), Load(256, (300, 500), rate=2, requests=60))
    assert not examine(run, Given()).findings


@pytest.mark.parametrize("given", [None, 20])
def test_diagnose_predicts_its_gain_unless_the_server_has_it(tmp_path, given):
    run = simulate(SMALL, CROWD)
    log = log_of(run).replace("args: {", f"args: {{'stream_interval': {given}, ")
    inside = r"(request_inference_time_seconds_sum) .*"  # a third of each wait is outside
    scrape = re.sub(inside, rf"\1 {run.requests.e2el_ms.sum() / 1500}", scrape_of(run))
    (path := tmp_path / "server.log").write_text(log + scrape)

    found = examine(read_sources([str(path)], 0), Given(model=SMALL.model, gpu="h100")).findings

    [api] = [finding for finding in found if finding.cause == "api_server"]
    assert ("--stream-interval" in api.remedy) == (not given)
    assert any("with --stream-interval 10" in each for each in api.predictions) == (not given)
    assert "slow_steps" not in [finding.cause for finding in found]
