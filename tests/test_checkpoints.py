"""Prefix caching for sliding windows and recurrent states, which resume only at checkpoints."""

import pytest

from tunelab import Load, Server, simulate
from tunelab.simulator.cache_layout import CacheLayout
from tunelab.simulator.checkpoints import Checkpoints
from tunelab.simulator.request import Request

BLOCK = 16
WINDOWED = CacheLayout(BLOCK, token_bytes=1, windows=((33, 1),), state_bytes=0, page_bytes=1)
ONLY_WINDOWS = CacheLayout(BLOCK, token_bytes=0, windows=((33, 1),), state_bytes=0, page_bytes=1)
HYBRID = CacheLayout(BLOCK, token_bytes=1, windows=(), state_bytes=1, page_bytes=1)


def hit_tokens(model, load, version="0.36.0"):
    server = Server(model, max_model_len=8192, max_num_seqs=8, vllm_version=version)
    run = simulate(server, load, gpu="h200")
    return round(run.summary()["prefix_cache_hit_rate"] * run.requests.input_tokens.sum())


def resumed(cache, *prompts):
    """The blocks that each prompt skips. It has a letter for each block, and one token more."""
    checkpoints, cached, skipped = Checkpoints(cache), set(), []
    for prompt in prompts:
        hashes = [prompt[:end] for end in range(1, len(prompt) + 1)]
        request = Request(0, BLOCK * len(prompt) + 1, 999, hashes)
        matched = BLOCK * len(cached.intersection(hashes))
        skipped.append(checkpoints.num_resumable_tokens(request, matched) // BLOCK)
        checkpoints.save(request, matched)
        cached.update(hashes)
    return skipped


@pytest.mark.parametrize("cache", [WINDOWED, HYBRID])
def test_a_prefix_hits_on_its_third_use_and_a_whole_prompt_on_its_second(cache):
    assert resumed(cache, "abcxxx", "abcyyy", "abczzz") == [0, 0, 3]
    assert resumed(cache, "abcxxx", "abcxxx", "abcxxxyy") == [0, 6, 6]


def test_a_prompt_that_fits_in_a_window_is_kept_whole_and_a_state_only_at_its_end():
    assert resumed(WINDOWED, "ax", "ay") == [0, 1]
    assert resumed(HYBRID, "ax", "ay") == [0, 0]


def test_with_no_full_layer_nothing_shows_where_two_prompts_part():
    assert resumed(ONLY_WINDOWS, "abcxxx", "abcyyy", "abczzz", "abczzz") == [0, 0, 0, 6]


def test_a_checkpoint_goes_when_its_blocks_are_evicted():
    checkpoints = Checkpoints(HYBRID)
    short, long = (Request(0, BLOCK * blocks + 1, 999, range(blocks)) for blocks in (2, 5))
    checkpoints.save(short, matched=0)
    assert checkpoints.num_resumable_tokens(long, 2 * BLOCK) == 2 * BLOCK
    checkpoints.save(long, matched=0)
    assert checkpoints.num_resumable_tokens(short, 2 * BLOCK) == 0


def test_a_conversation_computes_each_reply_again_from_0_29_unless_all_layers_are_full():
    chat = Load(640, 641, api="chat", turns=2, requests=2, concurrency=1)
    assert hit_tokens("gpt-oss-20b", chat) == hit_tokens("gpt-oss-20b", chat, "0.29.0") == 640
    assert hit_tokens("gpt-oss-20b", chat, "0.28.0") == hit_tokens("llama-3.1-8b", chat) == 1280


@pytest.mark.parametrize(("warmup", "hits"), [(0, 2), (1, 3), (2, 4)])
def test_a_warm_up_is_one_use_of_a_prefix(warmup, hits):
    load = Load(2000, 1, prefix_tokens=640, requests=4, concurrency=1, warmup=warmup)
    assert hit_tokens("gpt-oss-20b", load) == 640 * hits


def test_the_hit_rates_are_those_recorded(recorded_runs):
    runs = [
        run
        for run in recorded_runs
        if run.provenance.model in ("gemma-3-27b", "qwen3.5-27b") and run.load.prefix_tokens
    ]
    assert len(runs) >= 4
    for run in runs:
        ours = simulate(run.server, run.load, gpu=run.provenance.hardware).summary()
        real = run.summary()["prefix_cache_hit_rate"]
        assert ours["prefix_cache_hit_rate"] == pytest.approx(real, abs=0.001)
