"""Finding a recording by GPU, release, resolved settings and load."""

import json
from dataclasses import replace

import pytest

from test_released import RECORDINGS
from tunelab import Lab, Load, Mix, Server, TunelabError, read_runs, simulate
from tunelab.course import batches, recorder
from tunelab.lab.experiments import ApiCall, Measurement, Start
from tunelab.lab.host import local_host
from tunelab.lab.recording_files import header
from tunelab.lab.recordings import Recordings
from tunelab.paths import DATA
from tunelab.releases.release import Release
from tunelab.specs.hardware import Gpu

SHIPPED = Recordings(DATA / "recordings")
LLAMA = Server("llama-3.1-8b", max_model_len=8192)
CHAT = Load(512, 128, concurrency=4)
SMALL = Server("qwen2.5-0.5b", max_model_len=1024)


def test_each_released_recording_is_found_by_the_call_that_made_it():
    for path in RECORDINGS:
        facts, top = header(path)["experiment"], path.relative_to(SHIPPED.folder).parts[0]
        server = Server(**facts["server"], vllm_version=top if top[0].isdigit() else None)
        if facts["kind"] == "start":
            assert SHIPPED.find(Start(server)) == path
        elif facts["kind"] == "measurement":
            special = {
                k: facts[k] for k in ("fresh", "beside_llama_cpp", "kill_after") if k in facts
            }
            load = read_runs(path)[0].load
            if "beside_llama_cpp" in facts:  # the lab sends it as text, whatever was asked
                load = load.replace(text_prompts=False)
            assert SHIPPED.find(Measurement(server, load, **special)) == path


@pytest.mark.parametrize(
    "server",
    [
        LLAMA.replace(max_num_seqs=1024, max_num_batched_tokens=8192, block_size=16),
        LLAMA.replace(enable_prefix_caching=True, gpu_memory_utilization=0.9, dtype="bfloat16"),
        LLAMA.replace(extra_args=["--pipeline-parallel-size", "1", "--trust-remote-code"]),
        Server.from_command("vllm serve meta-llama/Llama-3.1-8B-Instruct --max-model-len 8K"),
    ],
)
def test_spelling_out_a_default_finds_the_same_recording(server):
    plain = SHIPPED.find(Measurement(LLAMA, CHAT))
    spelled_load = Load((512, 512), 128, concurrency=4, requests=CHAT.count)
    assert plain and SHIPPED.find(Measurement(server, spelled_load)) == plain


@pytest.mark.parametrize(
    "change", [{"max_num_seqs": 1023}, {"block_size": 32}, {"extra_args": ["--enable-lora"]}]
)
def test_another_setting_finds_none(change):
    assert SHIPPED.find(Measurement(LLAMA.replace(**change), CHAT)) is None


def test_a_reply_is_not_borrowed_from_a_server_with_another_chat_template():
    path = next(SHIPPED.folder.rglob("request-*.json"))
    facts = header(path)["experiment"]
    server = Server(**facts["server"])
    call = ApiCall(server, facts["route"], json.dumps(facts["body"]))
    other = server.replace(extra_args=[*server.extra_args, "--chat-template", "mine.jinja"])
    assert SHIPPED.find(call) == path and SHIPPED.find(replace(call, server=other)) is None


def test_a_lab_obeys_its_release_or_says_what_exists():
    assert "vLLM 0.26.0" in str(Lab("recorded", vllm_version="0.26.0").launch(LLAMA).provenance)
    with pytest.raises(TunelabError, match=r"(?s)vLLM 0\.20\.0.*nearest.*0\.9\.2"):
        Lab("recorded", vllm_version="0.20.0").launch(LLAMA)


def test_a_lab_obeys_its_gpu_or_says_what_exists(capsys):
    [run] = Lab("recorded", gpu="l40s").sweep(LLAMA, CHAT)
    assert str(run.provenance).startswith("simulated: L40S")
    assert "H100" in capsys.readouterr().out


def test_two_cards_share_a_folder_and_a_sweep_comes_from_one(stub, tmp_path, monkeypatch):
    def record(*users):
        host = local_host("path")
        kept = Recordings(tmp_path / "kept", host.machine.describe())
        sweep = [Measurement(SMALL, Load(8, 2, concurrency=each)) for each in users]
        assert not recorder.record(recorder.missing([sweep], kept), kept, host).errors

    def cards(lab, *users):
        runs = lab.sweep(SMALL, Load(8, 2), concurrency=list(users), repeats=1)
        return {(run.provenance.origin, run.provenance.hardware) for run in runs}

    record(1)
    stub.gpus(1, "NVIDIA L4", 23034, 8.9)
    record(1, 2)
    monkeypatch.setenv("TUNELAB_RECORDINGS", str(tmp_path / "kept"))
    assert cards(Lab(), 1, 2) == {("recorded", "L4")}
    assert cards(Lab(gpu="h100"), 1) == {("recorded", "H100 80GB HBM3")}


def test_a_section_s_logs_and_runs_come_from_the_card_that_has_its_loads():
    gemma = Server("gemma-3-27b", max_model_len=32768, max_num_seqs=256, vllm_version="current")
    on_both = Load(512, 64, concurrency=8)
    on_the_h200 = Load(32000, 128, concurrency=1, requests=2, warmup=0)

    def cards(lab):
        results = lab.launch(gemma), lab.sweep(gemma, on_both, repeats=1)[0]
        return {each.provenance.hardware for each in results}

    lab = Lab("recorded")
    section = lab.or_recorded(gemma, on_the_h200)
    assert (cards(section), cards(lab)) == ({"H200"}, {"H100 80GB HBM3"})
    old = Server("llama-3.1-8b", max_model_len=8192, vllm_version="0.26.0")
    assert section.launch(old).provenance.hardware == "H100 80GB HBM3"  # no other card has it


def test_a_load_with_no_recording_is_simulated_on_the_card_of_the_nearest():
    def answer(load):
        [run] = Lab("recorded").sweep(LLAMA.replace(vllm_version="current"), load)
        return run.provenance.origin, run.provenance.hardware

    chat, document = Load(128, 256, concurrency=12, requests=12), Load(8000, 8, requests=1)
    assert answer(Load(256, 64, concurrency=8)) == ("simulated", "H200")  # near lesson 02's
    assert answer(Mix(chat=chat, document=document)) == ("simulated", "H100 80GB HBM3")  # and 05's


def test_the_first_recordings_name_their_machine_and_adaptations():
    old, new = (Lab(vllm_version=v).launch(LLAMA).provenance for v in ("0.9.2", "0.26.0"))
    assert old.machine == "A" and any("kernels of 0.20.0" in each for each in old.adaptations)
    assert "VLLM_USE_FLASHINFER_SAMPLER=0" in new.adaptations


def test_servers_that_shared_a_card_say_so_and_give_no_log_of_its_size(stub, tmp_path):
    stub.set(version="0.36.0")
    host, kept = local_host("path"), Recordings(tmp_path / "kept")
    servers = [SMALL.replace(vllm_version="0.36.0", max_num_seqs=seqs) for seqs in (4, 8)]
    asked = [Measurement(server, Load(8, 2)) for server in servers]
    done = recorder.record(recorder.missing([asked], kept), kept, host, together=2)
    assert (done.recorded, done.errors) == (2, [])
    assert all("--kv-cache-memory-bytes" in start["argv"] for start in stub.starts())
    for experiment in asked:
        assert batches.ADAPTATION in kept.runs(experiment)[0].provenance.adaptations
        assert not kept.has(Start(experiment.server))


def test_a_server_whose_result_depends_on_the_whole_card_is_recorded_alone():
    card, release = Gpu("H100 80GB HBM3", 79.6, 9.0, "580.1"), Release("0.36.0")

    def form(server, *more):
        return batches.sharing_form(server, [Measurement(server, CHAT), *more], card, release)

    assert form(LLAMA).kv_cache_memory_bytes == (8192 + 2048) * 128 * 1024
    assert form(LLAMA, Start(LLAMA)) is None
    assert form(LLAMA, Measurement(LLAMA, CHAT, fresh=True)) == form(LLAMA)
    assert form(LLAMA, Measurement(LLAMA, CHAT, 2, fresh=True)) is None
    assert form(LLAMA.replace(gpu_memory_utilization=0.5)) is None


@pytest.mark.parametrize("users", [1, 160])
def test_a_share_of_the_card_has_room_for_a_hybrid_models_states(users):
    card, release = Gpu("H200", 139.8, 9.0, "580.1"), Release("0.36.0")
    server = Server("qwen3.5-9b", max_model_len=4096, max_num_seqs=256)
    load = Load(128, 48, concurrency=users)
    form = batches.sharing_form(server, [Measurement(server, load)], card, release)
    assert simulate(form, load, gpu="h200").metrics.running.max() == users
    unlimited = server.replace(max_num_seqs=None)
    assert batches.sharing_form(unlimited, [Measurement(unlimited, load)], card, release) is None
