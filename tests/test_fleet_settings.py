"""The settings of a fleet: how they are written, read, refused and launched."""

import pytest

from tunelab import Load, Server, TunelabError
from tunelab.launch.preflight import adapt
from tunelab.releases.release import Release
from tunelab.specs.hardware import Gpu, Machine
from tunelab.specs.values import non_default

SERVER = Server("llama-3.1-8b")


def test_vllms_own_flags_survive_a_command_and_extra_args():
    server = SERVER.replace(data_parallel_size=2, kv_offloading_size=64)
    assert server.command().endswith("--data-parallel-size 2 --kv-offloading-size 64.0")
    assert Server.from_command(server.command()) == server
    assert SERVER.replace(extra_args=["-dp", "2", "--kv-offloading-size=64"]) == server


def test_a_setting_that_changes_nothing_leaves_an_experiments_name_as_it_was():
    plain = SERVER.replace(data_parallel_size=1, prefill_replicas=0)
    assert non_default(plain) == {"model": "llama-3.1-8b"}
    assert "think_time" not in non_default(Load(8, 8, think_time=0))


def test_only_replicas_with_no_router_of_their_own_are_rays():
    assert "ray_app.py" in SERVER.replace(replicas=2).command()
    for fleet in ({"router": "prefix"}, {"prefill_replicas": 1}):
        assert SERVER.replace(replicas=2, **fleet).command() == SERVER.command()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"router": "prefix"}, "needs replicas"),
        ({"router": "random", "replicas": 2}, "round_robin"),
        ({"router": "prefix", "replicas": (1, 2)}, "fixed number"),
        ({"prefill_replicas": -1}, "prefill_replicas"),
        ({"data_parallel_size": 0}, "data_parallel_size"),
        ({"data_parallel_size": 2, "offline": True}, "offline"),
        ({"kv_offloading_size": float("nan")}, "kv_offloading_size"),
        ({"kv_offloading_size": 64 * 2**30}, "is in GiB"),
        ({"extra_args": ["--kv-offloading-size", "64G"]}, "number of GiB"),
    ],
)
def test_a_bad_fleet_is_refused(settings, words):
    with pytest.raises(TunelabError, match=words):
        SERVER.replace(**settings)


@pytest.mark.parametrize(
    "settings", [{"think_time": 1}, {"think_time": -1, "turns": 2}, {"think_time": 1e9, "turns": 2}]
)
def test_a_bad_think_time_is_refused(settings):
    with pytest.raises(TunelabError, match="think_time"):
        Load(8, 8, api="chat", **settings)


def launched(gpus, **settings):
    machine = Machine("Linux", "x86_64", "a CPU", 2, gpus * (Gpu("H100", 79.6, 9.0, "580"),))
    return adapt(SERVER.replace(**settings), machine, Release("current"))


@pytest.mark.parametrize(
    ("gpus", "settings", "words"),
    [
        (2, {"prefill_replicas": 1}, "prefill_replicas can be simulated, and not launched"),
        (2, {"data_parallel_size": 2, "tensor_parallel_size": 2}, "needs 4 GPUs"),
        (0, {"kv_offloading_size": 1}, "there is none here"),
    ],
)
def test_what_cannot_be_launched_is_refused(gpus, settings, words):
    with pytest.raises(TunelabError, match=words):
        launched(gpus, **settings)


def test_vllms_own_flags_are_launched_as_given():
    server = launched(2, data_parallel_size=2, kv_offloading_size=8)
    assert (server.data_parallel_size, server.kv_offloading_size) == (2, 8)
