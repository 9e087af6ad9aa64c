"""Lessons on real vLLM 0.9.2, on the CPU. `make test-live` installs the engine first."""

import json
import re
import uuid
from contextlib import suppress

import psutil
import pytest

from helpers import executed, printed, tunelab
from tunelab.lab.lessons import find_lessons

pytestmark = pytest.mark.live

EXPECTED = {
    "01": [
        r"V0 was ready after \d+ s \[measured: CPU",
        r"V1 was ready after \d+ s \[measured: CPU",
        r"Falling back to V0",
        r"processes before: \[\d+, \d+.*\]\nprocesses after:  \[\]",
    ],
    "03": [r"V0 +1 .* measured", r"V1 +1 .* measured", r"V1 / V0 +1 +\d"],
    "05": [r"Chunking off .* measured", r"max_num_batched_tokens=32 .* measured"],
    "06": [r"TP=1: '.+'\nTP=2: '.+'\nThe answers agree", r"The recordings are shown instead"],
}


def carrying(mark):
    """Every descendant of this test inherits the mark, whatever its name or parent by now."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("LIVE_TEST_MARK") == mark:
                found.append(process.cmdline())
    return found


@pytest.mark.parametrize("number", EXPECTED)
def test_a_lesson_runs_live_and_leaves_no_process(number, tmp_path, monkeypatch):
    monkeypatch.setenv("LIVE_TEST_MARK", mark := uuid.uuid4().hex)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TUNELAB_VLLM_VERSION", "0.9.2")
    notebook = executed(find_lessons([number])[0], tmp_path, "live")
    text = printed(notebook)
    for pattern in EXPECTED[number]:
        assert re.search(pattern, text), pattern
    # A CPU cannot run lesson 06's rank shares, so from there on it shows the recordings.
    live_part = text.partition("Rank shares and quantised weights need a GPU")[0]
    assert "requests failed" not in text and "recorded" not in live_part
    assert number == "01" or "<Figure" in text
    assert carrying(mark) == []


def test_a_measured_search_tries_real_servers_and_leaves_no_process(monkeypatch):
    monkeypatch.setenv("LIVE_TEST_MARK", mark := uuid.uuid4().hex)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    answer = tunelab(
        *("tune", "--target", "live", "--model", "smollm2-135m", "--vllm-version", "0.9.2"),
        *("--max-model-len", 512, "--max-num-seqs", 8, "--max-num-batched-tokens", 256),
        *("--kv-cache-dtype", "auto", "--ttft-ms", 60_000, "--json"),
        *("--input-tokens", 400, "--prefix-tokens", 384, "--output-tokens", 2, "--requests", 8),
    )
    result = json.loads(answer.stdout)
    assert result["origin"] == "measured" and carrying(mark) == []
    # Nearly all of each prompt is shared, so turning the cache off must lose.
    assert [row["caching"] for row in result["trials"]] == ["default", False]
