"""Lessons on real vLLM 0.9.2, on the CPU. `make test-live` installs the engine first."""

import json
import os
import re
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import openai
import psutil
import pytest

from helpers import eventually, executed, printed, tunelab
from tunelab import Goal, Lab, Load, Mix, Server, plot, ray_serve
from tunelab.course.lessons import find_lessons
from tunelab.launch.engines import find_engine
from tunelab.launch.llama_cpp import LlamaCpp
from tunelab.launch.machine import detect
from tunelab.launch.ports import Port
from tunelab.launch.processes import Guarded
from tunelab.launch.replicas import private_ray

pytestmark = pytest.mark.live

EXPECTED = {
    "01": [
        r"V0 was ready after \d+ s \[measured: CPU",
        r"V1 was ready after \d+ s \[measured: CPU",
        r"Falling back to V0",
        r"processes before: \[\d+, \d+.*\]\nprocesses after:  \[\]",
    ],
    "03": [r"V0 +1 .* measured", r"V1 +1 .* measured", r"V1 / V0 +1 +\d"],
    "05": [
        r"The recordings are shown instead",
        r"Chunking off .* measured",
        r"max_num_batched_tokens=64 .* measured",
    ],
    "06": [r"TP=1: '.+'\nTP=2: '.+'\nThe answers agree", r"The recordings are shown instead"],
}
# From this notice on, a lesson on a CPU shows the recordings.
NEEDS_A_GPU = {
    "03": "Version 0.36.0 needs an NVIDIA GPU",
    "06": "Rank shares and quantised weights need a GPU",
}


def carrying(mark):
    """Every descendant of this test inherits the mark, whatever its name or parent by now."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("LIVE_TEST_MARK") == mark:
                found.append(process.cmdline())
    return found


def command(*words):
    """In an interpreter of its own: the parent of the forks would outlive the test, marked."""
    return tunelab(*words, env=os.environ)


@pytest.fixture(autouse=True)
def leaves_no_process(monkeypatch):
    monkeypatch.setenv("LIVE_TEST_MARK", mark := uuid.uuid4().hex)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TUNELAB_VLLM_VERSION", "0.9.2")
    yield
    assert eventually(lambda: carrying(mark) == [], 5), carrying(mark)


@pytest.fixture(autouse=True)
def own_cores():
    """Starting a server keeps one core busy, so two tests run at once, each on cores of its own."""
    everyones = sorted(os.sched_getaffinity(0))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    os.sched_setaffinity(0, everyones[worker::workers])
    yield
    os.sched_setaffinity(0, everyones)


# The two longest come first, so that each worker gets one.
@pytest.mark.parametrize(
    "number", ["05", "03", "01", pytest.param("06", marks=pytest.mark.two_cores)]
)
def test_a_lesson_runs_live(number, tmp_path):
    notebook = executed(find_lessons([number])[0], tmp_path, "live")
    text = printed(notebook)
    for pattern in EXPECTED[number]:
        assert re.search(pattern, text), pattern
    live_part = text
    if number in NEEDS_A_GPU:
        live_part, notice, rest = text.partition(NEEDS_A_GPU[number])
        assert notice and "recorded" in rest and "measured" not in rest
    if number == "05":  # V1 of 0.9.2 cannot turn chunking off, so the first server is a recording
        live_part = text[text.index("--max-num-batched-tokens 2048") :]
    assert "requests failed" not in text and "recorded" not in live_part
    assert number == "01" or "<Figure" in text


def test_a_measured_search_tries_real_servers():
    answer = command(
        *("tune", "--target", "live", "--model", "smollm2-135m", "--vllm-version", "0.9.2"),
        *("--max-model-len", 512, "--max-num-seqs", 8, "--max-num-batched-tokens", 256),
        *("--kv-cache-dtype", "auto", "--ttft-ms", 60_000, "--json"),
        *("--input-tokens", 400, "--prefix-tokens", 384, "--output-tokens", 2, "--requests", 8),
    )
    result = json.loads(answer.stdout)
    assert result["origin"] == "measured"
    # Nearly all of each prompt is shared, so turning the cache off must lose.
    assert [row["caching"] for row in result["trials"]] == ["default", False]


def test_vllm_and_llama_cpp_serve_one_model_and_are_compared():
    server, load = Server("smollm2-135m", max_model_len=512), Load(32, 8, concurrency=2)
    ask = {"prompt": "The capital of France is", "max_tokens": 16, "temperature": 0}
    with Lab("live") as lab:
        link = lab.connect(server)
        with LlamaCpp(server, load, find_engine("cpu", "0.9.2"), detect()) as other:
            theirs = openai.OpenAI(base_url=f"{other.url}/v1", api_key="none").completions
            texts = {
                route.create(model=link.model, **ask).choices[0].text
                for route in (theirs, link.client.completions)
            }
            done = command(
                *("compare", other.url, link.client.base_url, "--users", "1,2", "--json"),
                *("--input-tokens", 32, "--output-tokens", 8, "--ttft-ms", 60_000),
            )
        in_a_lesson = lab.compare_with_llama_cpp(server, load, users=[2], goal=Goal(ttft_ms=6e4))
    assert len(texts) == 1 and "Paris" in texts.pop()
    result = json.loads(done.stdout)
    assert result["verdict"] != "failed" and "requests failed" not in done.stdout
    assert done.returncode == (result["verdict"] == "worse")
    assert [run.summary()["total_output_tokens"] for run in in_a_lesson.runs] == [32] * 6


def listening(pids):
    for process in map(psutil.Process, pids):
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            yield from ((process, each.laddr.ip) for each in sockets if each.status == "LISTEN")


@pytest.mark.two_cores
def test_ray_adds_a_replica_and_survives_its_death():
    server = Server(
        "smollm2-135m",
        max_model_len=256,
        max_num_seqs=4,
        replicas=(1, 2),
        target_ongoing_requests=2,
    )
    # The burst asks for a second replica on any CPU. The trickle outlasts its start and its end.
    traffic = Mix(
        burst=Load(16, 64, concurrency=6, requests=30, delay=3),
        trickle=Load(16, 4, rate=0.5, requests=70, warmup=0),
    )
    with Lab("live") as lab:
        (run,) = lab.sweep(server, traffic, repeats=1, kill_replica_after=1)
        # PyTorch's rendezvous, in vLLM's engine process, always listens on every address.
        open_to_all = [p for p, ip in listening(lab.pids()) if not ip.endswith("127.0.0.1")]
        assert all("multiprocessing" in " ".join(p.cmdline()) for p in open_to_all), open_to_all
    states = run.metrics
    killed = states.time_s[states.killed > 0].min()
    assert states.replicas.iloc[0] == 1 and states.replicas.max() == 2
    assert states.replicas[states.time_s > killed].min() == 1
    later = run.requests[run.requests.sent_s > killed + 5]
    assert len(later) and (later.failure == "").all() and run.summary()["failed"] <= 4
    assert len(plot.replicas(run)) == 3


OWNERS_CLUSTER = """
import sys, time, ray
from ray import serve
node = ray.init("local", include_dashboard=False, _temp_dir=sys.argv[1], object_store_memory=2**28)
serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[2])})

@serve.deployment(ray_actor_options={"num_cpus": 0})
def owners(request):
    return "mine"

serve.run(owners.bind(), name="owners", route_prefix="/owners")
while True:
    names = sorted(serve.status().applications)
    print("\\nAT", node.address_info["gcs_address"], *names, flush=True)
    time.sleep(0.5)
"""


@pytest.fixture
def owners_cluster(monkeypatch):
    """Gives the address of a cluster that serves already, and the names of its applications."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # its owner chose loopback
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        home, port = Path(folder), Port(None)
        python = str(find_engine("cpu", "0.9.2").python)
        words = [python, "-c", OWNERS_CLUSTER, folder, port.flags[-1]]
        head = Guarded(words, os.environ | private_ray(home, os.environ), home / "log")

        def state():
            return [[], *map(str.split, re.findall(r"^AT (.+)\n", head.output(), re.M))][-1]

        try:
            assert eventually(state, 120), head.output()
            yield state()[0], lambda: state()[1:]
        finally:
            head.stop()
            port.release()


def test_a_lab_borrows_an_existing_cluster_and_leaves_it_as_it_was(owners_cluster):
    address, applications = owners_cluster
    server = Server("smollm2-135m", max_model_len=256, max_num_seqs=4, replicas=1)
    with Lab("live", ray_address=address) as lab:
        (run,) = lab.sweep(server, Load(16, 4, requests=2, warmup=0), repeats=1)
        assert len(applications()) == 2
    assert run.summary()["total_output_tokens"] == 8
    assert eventually(lambda: applications() == ["owners"], 60), applications()


def test_rays_own_classes_accept_the_gpu_configuration():
    server = Server("qwen2.5-0.5b", max_num_seqs=64, enable_prefix_caching=False, replicas=(1, 2))
    code = """
import sys, yaml
from ray.serve.llm import LLMConfig
from ray.serve.schema import ServeDeploySchema
from vllm import AsyncEngineArgs
(application,) = ServeDeploySchema.parse_obj(yaml.safe_load(sys.stdin)).applications
config = LLMConfig(**application.args["llm_configs"][0])
print(config.accelerator_type, AsyncEngineArgs(**config.engine_kwargs).max_num_seqs)
"""
    text = ray_serve.serve_yaml(server, accelerator_type="L4")
    python = find_engine("cpu", "0.9.2").python
    done = subprocess.run([python, "-c", code], input=text, capture_output=True, text=True)
    assert done.stdout.endswith("L4 64\n"), done.stderr
