import pytest
import yaml

from tunelab import Lab, Load, Server, TunelabError, ray_serve

SERVER = Server(
    "qwen2.5-0.5b",
    max_model_len=2048,
    enable_prefix_caching=False,
    enforce_eager=True,
    extra_args=["--seed=-1", "--hf-overrides", '{"rope_theta": 5}'],
    replicas=(1, 2),
)


def test_a_servers_settings_reach_the_configuration():
    config = ray_serve.llm_config(SERVER, accelerator_type="L4")
    assert config["engine_kwargs"] == {
        "max_model_len": 2048,
        "enable_prefix_caching": False,
        "enforce_eager": True,
        "seed": -1,
        "hf_overrides": {"rope_theta": 5},
    }
    scaling = config["deployment_config"]["autoscaling_config"]
    assert (scaling["min_replicas"], scaling["max_replicas"]) == (1, 2)
    assert config["runtime_env"] == {"env_vars": {"VLLM_USE_V1": "1"}}


def test_the_file_holds_the_same_configuration_and_text_stays_text():
    server = SERVER.replace(model="a/b: {c}\n- d")
    (application,) = yaml.safe_load(ray_serve.serve_yaml(server))["applications"]
    assert application["args"]["llm_configs"] == [ray_serve.llm_config(server)]


def test_replicas_that_share_a_card_share_its_memory():
    assert (
        ray_serve.llm_config(SERVER, gpu_share=0.5)["engine_kwargs"]["gpu_memory_utilization"] < 0.5
    )


@pytest.mark.parametrize(
    "settings", [{"replicas": 0}, {"replicas": (2, 1)}, {"target_ongoing_requests": 2}]
)
def test_impossible_replicas_are_refused(settings):
    with pytest.raises(TunelabError, match="replicas"):
        Server("gpt2", **settings)


def test_only_a_replica_can_be_killed():
    with pytest.raises(TunelabError, match="have replicas"):
        Lab("recorded").sweep(Server("gpt2"), Load(8, 8), kill_replica_after=1)
