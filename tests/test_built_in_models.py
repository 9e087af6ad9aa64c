"""Serving the built-in models that are more than a plain dense shape."""

import json

import pytest

from tunelab import Load, Server, TunelabError, model_shape
from tunelab.lab.substitution import fit
from tunelab.launch import preflight
from tunelab.launch.random_weights import write_model_folder
from tunelab.releases.release import Release
from tunelab.specs.hardware import Gpu, Machine
from tunelab.specs.layers import Experts, LatentAttention
from tunelab.specs.model_configs import find_model, read_shape
from tunelab.specs.models import built_in

FROM_CONFIGS = [name for name, shape in built_in().items() if shape.groups]
H100 = Machine("Linux", "x86_64", "a CPU", 2, (Gpu("H100", 79.6, 9.0, "580"),))
CPU = Machine("Linux", "x86_64", "a CPU", 2)


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("name", FROM_CONFIGS)
def test_a_random_weight_folder_reads_back_as_its_shape(tmp_path, name, ranks):
    shape = find_model(Server(name, load_format="dummy"))[0].rank_share(ranks)
    write_model_folder(tmp_path, model_shape(name).rank_share(ranks), None)
    written = read_shape(str(tmp_path))
    assert (written.layers, written.parameters) == (shape.layers, shape.parameters)
    assert (written.model_type, written.notes) == (shape.model_type, ())
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["architectures"][0].endswith("ForCausalLM") and config.get("q_lora_rank") != 0


def test_a_quantised_model_keeps_its_own_scheme(tmp_path):
    write_model_folder(tmp_path, model_shape("deepseek-v3"), "fp8")
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["quantization_config"]["weight_block_size"] == [128, 128]
    with pytest.raises(TunelabError, match="already mxfp4"):
        write_model_folder(tmp_path, model_shape("gpt-oss-20b"), "awq")


@pytest.mark.parametrize("settings", [{}, {"dtype": "bfloat16"}, {"quantization": "mxfp4"}])
def test_a_quantised_model_is_sized_as_it_is_stored(settings):
    assert preflight.weights_gib(Server("gpt-oss-20b", **settings)) == pytest.approx(12.8, abs=0.1)


def test_a_release_that_predates_the_architecture_is_refused():
    with pytest.raises(TunelabError, match="cannot serve gpt-oss-20b"):
        preflight.adapt(Server("gpt-oss-20b"), H100, Release("0.9.2"))
    assert preflight.adapt(Server("gpt-oss-20b"), H100, Release("current")).model == "gpt-oss-20b"


def test_a_stretched_model_takes_a_load_past_its_own_length():
    words = ["--hf-overrides.max_position_embeddings=131072"]
    preflight.check_load(Server("qwen3-8b", extra_args=words), Load(100_000, 8))
    with pytest.raises(TunelabError, match="40960"):
        preflight.check_load(Server("qwen3-8b"), Load(100_000, 8))


@pytest.mark.parametrize(("machine", "stand_in"), [(H100, "qwen2.5-7b"), (CPU, "smollm2-135m")])
def test_a_dense_stand_in_loses_the_experts_and_says_so(machine, stand_in):
    server = Server("gpt-oss-120b", enable_expert_parallel=True, moe_routing="uniform_random")
    fitted = fit(server, machine)
    assert fitted.server.model == stand_in
    assert not (fitted.server.enable_expert_parallel or fitted.server.moe_routing)
    assert "is dense" in fitted.notices[1]
    assert len(fit(Server("llama-3.3-70b"), machine).notices) == 1


def test_no_dense_model_on_a_cpu_stands_in_for_a_shape_that_is_to_be_timed():
    with pytest.raises(TunelabError, match="gemma-3-27b's layers needs a GPU"):
        fit(Server("gemma-3-27b"), CPU, random_weights=True)
    assert fit(Server("llama-3.1-8b"), CPU, random_weights=True).server.model == "smollm2-135m"


@pytest.mark.parametrize("machine", [CPU, H100])
def test_a_draft_model_is_never_put_beside_a_stand_in(machine):
    def drafting(**config):
        return Server("llama-3.1-8b", speculative_config=config | {"num_speculative_tokens": 3})

    with pytest.raises(TunelabError, match="eagle cannot draft for it"):
        fit(drafting(method="eagle", model="random-weights/llama-3.1-8b-eagle"), machine)
    assert fit(drafting(method="ngram"), machine).server.model != "llama-3.1-8b"


def test_a_model_that_fits_as_it_is_stored_runs_itself():
    assert fit(Server("gpt-oss-20b", dtype="bfloat16"), H100).server.model == "gpt-oss-20b"


def on_every_rank(group):
    """The parameters of routers and of MLA's first matrices."""
    if isinstance(group, LatentAttention):
        width = group.q_lora_rank + group.kv_lora_rank + group.qk_rope_head_dim
        return group.count * group.hidden_size * width
    return group.common_parameters if isinstance(group, Experts) else 0


@pytest.mark.parametrize("expert_parallel", [False, True])
@pytest.mark.parametrize("name", FROM_CONFIGS)
def test_two_ranks_hold_the_whole_model_and_copy_only_what_cannot_be_split(name, expert_parallel):
    shape = model_shape(name)
    share = shape.rank_share(2, expert_parallel=expert_parallel)
    copied = sum(map(on_every_rank, shape.layers))
    assert 2 * share.parameters - copied == pytest.approx(shape.parameters, rel=1e-4)
