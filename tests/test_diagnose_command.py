"""`tunelab diagnose`: the forms that its evidence comes in, and what it prints."""

import gzip
import json
import tracemalloc

import pytest
from aiohttp import web

from helpers import tunelab
from simulated_evidence import GAPS, TOKENS, histogram, page, periodic
from standin import StandIn
from tunelab import Load, Runs, Server, TunelabError, simulate
from tunelab.observe.activity import Activity
from tunelab.observe.server_log import WINDOW
from tunelab.results.storage import write_runs
from tunelab.triage.examination import examine
from tunelab.triage.identity import Given, identify
from tunelab.triage.sources import read_sources

START = [
    "INFO 12-29 09:58:00 [startup.py:96] non-default args: {'model': 'models/m', "
    "'api_key': ['sk-in-the-log'], 'max_num_seqs': 8}",
    "INFO 12-29 09:58:09 [core.py:162] Initializing a V1 LLM engine (v0.36.0) with config: "
    "model='models/m', enforce_eager=False, 'cudagraph_mode': <CUDAGraphMode.FULL: 2>",
]
QUEUE = [periodic(10 * at, 8, 50 + at, 3, 4000, 1000) for at in range(4)]
LOG = [*START, *QUEUE]


def saved(folder, lines, name="server.log"):
    (path := folder / name).write_text("\n".join(lines) + "\n")
    return path


def seen(*paths):
    return read_sources(list(map(str, paths)), 0)


def causes(*paths):
    return [finding.cause for finding in examine(seen(*paths), Given()).findings]


@pytest.mark.parametrize(
    "dress",
    [
        lambda line: f"\x1b[1;36m{line[:17]}\x1b[0;0m{line[17:]}",
        lambda line: f"Capturing:  5%|█  | 1/20\rCapturing: 100%|███| 20/20\r{line}\r",
        lambda line: f"vllm-1  | {line}",
        lambda line: f"[pod/vllm-5d8/vllm] 2026-12-29T09:00:00.123456789Z {line}",
        lambda line: f"Dec 29 09:00:00 host vllm[7]: {line}",
        lambda line: json.dumps({"log": f"{line}\n", "stream": "stdout"}).replace("<", "\\u003c"),
        lambda line: f"> {line}".replace(" ", "\xa0"),
    ],
)
def test_a_log_reads_the_same_however_it_was_collected(tmp_path, dress):
    assert seen(saved(tmp_path, map(dress, LOG), "dressed.log")) == seen(saved(tmp_path, LOG))


def test_a_log_may_be_packed_or_saved_by_powershell(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = "\r\n".join(LOG)
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "b.log").write_text(text, "utf-16")
    assert seen("~/a.log.gz") == seen("~/b.log") == seen(saved(tmp_path, LOG))


def test_lines_may_come_newest_first_or_twice(tmp_path):
    samples = seen(saved(tmp_path, [*reversed(QUEUE), *QUEUE[:2]])).samples
    assert [sample.waiting for sample in samples] == [50, 51, 52, 53]


@pytest.mark.parametrize(
    "line",
    [
        "INFO 08-20 02:39:37 metrics.py:411] Avg prompt throughput: 7.5 tokens/s, Avg generation "
        "throughput: 90.0 tokens/s, Running: 2 reqs, Swapped: 1 reqs, Pending: 3 reqs, GPU KV "
        "cache usage: 50.0%, CPU KV cache usage: 0.0%.",
        "Avg prompt throughput: 7.5 tokens/s, Avg generation throughput: 90.0 tokens/s, Running: 2 "
        "reqs, Waiting: 9 reqs, Deferred: 5 reqs, GPU KV cache usage: 50.0%",
        "(RustFrontend pid=3) INFO 09-17 15:57:17 [log_stats.rs:273] Avg prompt tput: 7.5 toks/s, "
        "Avg generation tput: 90.0 toks/s, Reqs Running: 2, Waiting: 4, GPU KV cache used: 50.0%",
    ],
)
def test_each_wording_of_the_periodic_line(tmp_path, line):
    (sample,) = seen(saved(tmp_path, [line])).samples
    assert sample[1:6] == (2, 4, 0.5, 7.5, 90)


@pytest.mark.parametrize(
    "other", [lambda line: line.replace("Engine 000", "Engine 001"), "[pod/b/vllm] {}".format]
)
def test_of_several_engines_the_busiest_is_diagnosed(tmp_path, other):
    calm = [other(periodic(10 * at, 2 + at)) for at in range(4)]
    found = seen(
        saved(tmp_path, [*START, *(line for two in zip(calm, QUEUE, strict=True) for line in two)])
    )
    assert [sample.running for sample in found.samples] == [8] * 4
    assert "2 engines" in found.notes[0]


def test_a_line_that_adds_up_engines_reads_as_their_mean(tmp_path):
    summed = [
        periodic(10 * at, 32, 4 * (50 + at), 3, 16000, 4000).replace(
            "Engine 000", "4 Engines Aggregated"
        )
        for at in range(4)
    ]
    found = seen(saved(tmp_path, [*START, *summed], "summed.log"))
    assert found.samples == seen(saved(tmp_path, LOG)).samples
    assert "their mean" in found.notes[0]


def scrape_with_steps(steps, engines=1):
    counts = histogram("inter_token_latency_seconds", [0.007] * 35_501, GAPS)
    counts |= histogram("iteration_tokens_total", [16] * steps, TOKENS)
    counts |= {f'num_requests_running{{engine="{at}"}}': 0 for at in range(engines)}
    return page(counts)


@pytest.mark.parametrize(
    ("lines", "command"),
    [
        ([scrape_with_steps(2340)], None),
        (["non-default args: {'api_server_count': 3}", scrape_with_steps(6701)], None),
        ([scrape_with_steps(6701)], "vllm serve m --api-server-count 3"),
        ([scrape_with_steps(6701)], "vllm serve m -asc=3"),
        ([scrape_with_steps(4621, engines=2)], None),
        (["process_start_time_seconds 1e9", scrape_with_steps(2340, engines=2)], None),
        (["non-default args: {'data_parallel_size': 2}", scrape_with_steps(2340, engines=2)], None),
    ],
)
def test_the_batch_is_the_same_however_many_api_processes_count_its_steps(tmp_path, lines, command):
    """The counts of steps are 0.36.0's, with one, two and three processes under one load."""
    given = Given(server=command and Server.from_command(command))
    activity = Activity(examine(seen(saved(tmp_path, lines)), given).seen)
    assert activity.running == pytest.approx(35_501 / 2340, rel=0.05)


def test_a_log_of_several_api_processes_says_why_it_has_no_periodic_lines(tmp_path):
    start = [line.replace("'max_num_seqs'", "'api_server_count'") for line in START]
    notes = examine(seen(saved(tmp_path, start)), Given()).notes
    assert "With 8 API processes, vLLM writes no periodic lines" in " ".join(notes)


def test_only_the_last_start_with_traffic_counts(tmp_path):
    mended = [START[0].replace(": 8", ": 64"), START[1], periodic(900, 20), periodic(910, 31)]
    assert causes(saved(tmp_path, [*LOG, *mended])) == []
    assert causes(saved(tmp_path, [*mended, *LOG, *mended[:2]])) == ["sequence_limit"]


def test_a_kernel_compiled_while_serving_gets_a_note_and_no_finding(tmp_path):
    head = "WARNING 12-29 10:00:05 [jit_monitor.py:143] "
    watching = head + "monitored JIT compilations during inference will use mode=warn."
    compiled = head + "Triton kernel JIT compilation during inference: _topk_forward."
    assert not seen(saved(tmp_path, [*LOG, watching])).notes
    (note,) = seen(path := saved(tmp_path, [*LOG, compiled], "compiled.log")).notes
    assert "--jit-monitor-verbose" in note and causes(path) == causes(saved(tmp_path, LOG))


def test_a_long_log_keeps_its_incident_and_little_else(tmp_path):
    def peak_bytes(count):
        calm = [periodic(10 * at, 2 + at % 5) for at in range(count)]
        calm[count // 2 : count // 2 + 8] = [
            periodic(5 * count + 10 * at, 8, 50) for at in range(8)
        ]
        prompt = f"Received request cmpl-1: prompt: '{'word ' * 200 * count}'"
        path = saved(tmp_path, [*START, prompt, *calm])
        assert causes(path) == ["sequence_limit"]
        tracemalloc.start()
        assert len(seen(path).samples) == WINDOW
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(4000) < 1.2 * peak_bytes(1000)


def test_a_prompt_that_quotes_a_log_is_not_read_as_one(tmp_path):
    quoting = [
        f"Received request 1: prompt: '{padding}{QUEUE[0]}'" for padding in ("", "a" * 10**5)
    ]
    assert len(seen(saved(tmp_path, [*quoting, periodic(0, 1)])).samples) == 1


def test_keys_and_prompts_are_not_repeated(tmp_path):
    lines = [line.replace("models/m", "https://me:in-a-url@host/m") for line in LOG]
    log = saved(tmp_path, [*lines, "Received request cmpl-1: prompt: 'my-own-words'"])
    command = "vllm serve llama-3.1-8b --api-key in-the-command"
    done = tunelab("diagnose", log, "--command", command, "--plot", tmp_path / "timeline.svg")
    shown = done.stdout + done.stderr + (tmp_path / "timeline.svg").read_text()
    assert "1. sequence_limit" in shown and "Waiting" in shown
    assert not any(word in shown for word in ("sk-in", "in-a-url", "in-the-command", "own-words"))


def test_json_from_standard_input():
    done = tunelab("diagnose", "-", "--json", input="\n".join(LOG))
    (finding,) = json.loads(done.stdout)["findings"]
    assert finding["cause"] == "sequence_limit" and "--max-num-seqs" in finding["remedy"]
    assert "8 running and up to 53 waiting" in finding["evidence"][0]


def test_two_scrapes_tell_of_the_time_between_them(tmp_path):
    def scrape(requests):
        counts = {"request_success_total": requests, "generation_tokens_total": 100 * requests}
        return page(counts | {"num_preemptions_total": 40})

    early, late = (saved(tmp_path, [scrape(n)], f"{n}.txt") for n in (100, 300))
    assert causes(late) == ["kv_cache"]
    assert causes(late, early) == [] and seen(late, early).totals.requests == 200
    assert seen(saved(tmp_path, [scrape(100), scrape(300)])) == seen(early, late)


def test_real_files_of_0_36_0(samples):
    log, scrape = samples / "vllm_server_0.36.0.log", samples / "vllm_metrics_0.36.0.txt"
    found = seen(log, scrape)
    assert (found.totals.requests, found.startup.kv_cache_tokens) == (772, 921_600)
    assert [sample.acceptance_length for sample in found.samples] == [2.5, 2.5]
    identity = identify(found.startup, Given())
    assert (identity.model, identity.gpu, len(identity.guesses)) == ("llama-3.1-8b", "h200", 2)
    assert causes(log, scrape) == causes(log) == causes(scrape) == []


@pytest.mark.parametrize(
    ("name", "requests"), [("vllm_metrics_v0_2024.txt", 1), ("vllm_metrics_v1_0.9.2.txt", 897)]
)
def test_real_scrapes_of_old_releases(samples, name, requests):
    totals = seen(samples / name).totals
    assert totals.requests == requests and totals.gaps.count == totals.generation_tokens - requests


def test_a_start_up_log_is_not_called_healthy(tmp_path):
    assert not examine(seen(saved(tmp_path, START)), Given()).had_traffic
    eager = [line.replace("FULL: 2", "NONE: 0") for line in START]
    assert causes(saved(tmp_path, eager)) == ["eager"]


def test_results_are_diagnosed_run_by_run(tmp_path):
    server, load = Server("llama-3.1-8b", max_model_len=8192), Load(128, 256, concurrency=32)
    runs = [simulate(server.replace(max_num_seqs=n, label=f"limit {n}"), load) for n in (64, 4)]
    write_runs(path := tmp_path / "runs.parquet", list(Runs(runs)))
    (finding,) = json.loads(tunelab("diagnose", path, "--json").stdout)["findings"]
    assert finding["cause"] == "sequence_limit" and finding["source"].startswith("limit 4 [simul")
    assert finding["predictions"][0].startswith("Simulated, with --max-num-seqs 32")


class Limited(StandIn):
    """It serves its page at /metrics/, as FastAPI does, and notes each method."""

    async def _route(self, request):
        self.paths.append((request.method, request.path))
        if request.path == "/metrics":
            return web.Response(status=307, headers={"Location": "/metrics/"})
        counts = {"num_requests_running": 8, "num_requests_waiting": 40}
        return web.Response(text=page(counts | {"generation_tokens_total": len(self.paths)}))


@pytest.mark.parametrize("ending", ["", "/v1", "/metrics"])
def test_a_url_is_only_read(ending):
    server = Limited()
    try:
        found = examine(read_sources([server.url + ending], 0.05), Given())
    finally:
        server.close()
    assert found.findings[0].cause == "sequence_limit" and len(found.seen.samples) == 2
    assert set(server.paths) == {("GET", "/metrics"), ("GET", "/metrics/")}


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ({"metrics": False}, "none of vLLM's metrics"),
        ({"key": "secret"}, "VLLM_API_KEY"),
        ({"canned": {"/metrics": {"status": 302, "headers": {"Location": "/login"}}}}, "HTTP 302"),
    ],
)
def test_a_url_without_metrics_says_why(standin, behaviour, message):
    server = standin(**behaviour)
    with pytest.raises(TunelabError, match=message):
        seen(server.url)
    assert server.paths == ["/metrics"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.log", b"", "none of vLLM's start-up or periodic lines"),
        ("other.log", bytes(range(256)), "none of vLLM's"),
        # These bytes are in the test's id, which must not vary between workers, so no time stamp.
        ("cut.log.gz", gzip.compress(bytes(range(256)), mtime=0)[:99], "not a whole gzip"),
        ("missing.log", None, "No such file"),
    ],
)
def test_a_file_that_is_no_evidence_is_refused(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(TunelabError, match=message):
        seen(tmp_path / name)


def test_a_plot_never_replaces_the_log(tmp_path):
    done = tunelab("diagnose", log := saved(tmp_path, LOG), "--plot", log)
    assert done.returncode == 2 and ".png" in done.stderr and "Running" in log.read_text()
