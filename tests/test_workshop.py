"""Many learners at once: on one endpoint, and on one machine."""

import json
import subprocess
import urllib.request

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import alive, bench, python, tunelab, warned
from tunelab import Lab, Load, Mix, Server, TunelabError, read_trace, tables
from tunelab.client.neighbours import other_traffic
from tunelab.lab.url_cap import capped
from tunelab.launch.ports import Port
from tunelab.specs.load import parts_of

PLAIN = Server("llama-3.1-8b")


def neighbour(server, **body):
    """Another learner's request, sent as each of ours arrives."""

    def send(_):
        server._queries += len(body["prompt"])
        server._generated += body["max_tokens"]

    server.on_request = send


@pytest.mark.parametrize(
    ("prompt", "tokens", "words"),
    [("a", 12, "75% of the output"), ("a" * 32, 0, "50% of the prompt")],
)
def test_a_lesson_says_that_other_traffic_is_in_its_numbers(standin, capsys, prompt, tokens, words):
    neighbour(server := standin(), prompt=prompt, max_tokens=tokens)
    Lab(server.url).sweep(PLAIN, Load(32, 4, concurrency=4), repeats=1)
    assert f"Other people's traffic is in these numbers: {words}" in capsys.readouterr().out


@pytest.mark.parametrize("habits", [{}, {"fault": "drop"}, {"usage": False}, {"metrics": False}])
def test_our_own_traffic_is_not_taken_for_other_peoples(standin, habits):
    assert not warned(bench(standin(**habits), concurrency=4, warmup=3), "Other people")


def test_no_recording_of_a_private_server_raises_that_alarm(recorded_runs):
    assert sum("generation_tokens" in run.metrics for run in recorded_runs) > 100
    assert [run for run in recorded_runs if list(other_traffic(run.table, run.metrics))] == []


@pytest.mark.parametrize(
    "load",
    [
        Load(8, 2, concurrency=256),
        Load(8, 2, requests=100),
        Mix(chat=Load(8, 2, concurrency=16, requests=16), document=Load(8, 2, requests=1)),
    ],
    ids=["closed", "burst", "mix"],
)
def test_a_lessons_load_on_a_url_is_capped(standin, capsys, load):
    Lab((server := standin(first_s=0.2)).url).sweep(PLAIN, load, repeats=1)
    assert server.most_open <= 8 and len(server.bodies) < 20
    assert "cut to 8 open requests" in capsys.readouterr().out


LOADS = st.builds(
    Load,
    st.just(8),
    st.just((2, 5)),
    requests=st.none() | st.integers(1, 500),
    concurrency=st.none() | st.integers(1, 500),
    rate=st.none() | st.floats(0.1, 200),
) | st.just(read_trace(tables.trace_file("azure-conversation"), seconds=60, speed=3))


@given(st.lists(LOADS, min_size=1, max_size=3), st.integers(3, 20))
def test_a_capped_load_can_never_open_more_than_the_cap(loads, cap):
    mix = Mix(**{f"part{number}": load for number, load in enumerate(loads)})
    parts = parts_of(capped(mix, cap)).values()
    assert sum(min(part.count, part.concurrency or part.count) for part in parts) <= cap
    assert all(new.count <= old.count for new, old in zip(parts, loads, strict=True))
    assert capped(mix, 0) == mix


def test_the_cap_can_be_lifted_and_never_touches_bench(standin, monkeypatch):
    server = standin(hold_until_open=40)
    done = tunelab(
        *("bench", "--url", server.url, "--input-tokens", 8, "--output-tokens", 2, "--json"),
        *("--requests", 40, "--concurrency", 40, "--warmup", 0, "--timeout", 20),
    )
    assert json.loads(done.stdout)["completed"] == 40
    monkeypatch.setenv("TUNELAB_MAX_CONCURRENCY", "0")
    assert Lab(server.url).sweep(PLAIN, Load(8, 2, concurrency=40))[0].load.concurrency == 40
    monkeypatch.setenv("TUNELAB_MAX_CONCURRENCY", "many")
    with pytest.raises(TunelabError, match="TUNELAB_MAX_CONCURRENCY"):
        Lab(server.url)


def test_a_port_is_held_before_its_server_binds():
    port = Port()
    with pytest.raises(TunelabError, match="is taken"):
        Port(port.number)
    port.release()
    Port(port.number).release()


def test_two_learners_on_one_machine_leave_each_others_servers_alone(stub):
    code = (
        "from tunelab import *; lab = Lab('live'); lab.launch(Server('gpt2'));"
        "print('launched', flush=True); input(); lab.stop()"
    )
    first, second = (python(code, stdin=subprocess.PIPE) for _ in range(2))
    for learner in (first, second):  # however long the machine takes
        assert "launched\n" in iter(learner.stdout.readline, "")
    assert len({start["argv"][-1] for start in stub.starts()}) == 2
    first.communicate("\n")
    (left,) = [start for start in stub.starts() if alive(start["pids"])]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert opener.open(f"http://127.0.0.1:{left['argv'][-1]}/v1/models").status == 200
    second.communicate("\n")
    assert (first.returncode, second.returncode, alive(stub.pids())) == (0, 0, [])
