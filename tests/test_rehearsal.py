import math

from tunelab import Load, Server
from tunelab.course import recorder
from tunelab.course.rehearsal import rehearsal_for
from tunelab.lab.experiments import Measurement
from tunelab.lab.host import local_host
from tunelab.lab.recordings import Recordings
from tunelab.specs.load import longest_request


def test_weights_that_compile_while_serving_get_a_longer_one():
    models = ("gpt-oss-20b", "qwen3-8b", "someone/unknown")
    assert [rehearsal_for(Server(model))[0].count for model in models] == [512, 256, 256]


def test_those_weights_meet_a_step_of_each_size_that_has_a_kernel():
    _, prompts = rehearsal_for(Server("gpt-oss-20b"))
    lengths = [each.input_tokens for each in prompts.trace.arrivals]

    def kernels(sizes):
        return {(math.ceil(size / 32), size % 16 == 0) for size in sizes}

    assert kernels(lengths) == kernels(range(1, 8161)) and prompts.concurrency == 1
    for limit in (40, 100, 2068):
        _, prompts = rehearsal_for(Server("gpt-oss-20b", max_model_len=limit))
        assert longest_request(prompts) <= limit


def test_it_comes_once_before_the_first_load_and_is_not_kept(stub, tmp_path, monkeypatch):
    host, kept, sent = local_host("path"), Recordings(tmp_path / "kept"), []
    measure = host.measure

    def noting(experiment, **options):
        sent.append(experiment.load)
        return measure(experiment, **options)

    monkeypatch.setattr(host, "measure", noting)
    server, loads = Server("qwen2.5-0.5b", max_model_len=256), [Load(8, 2), Load(9, 2)]
    work = recorder.missing([[Measurement(server, load) for load in loads]], kept)
    assert not recorder.record(work, kept, host).errors
    assert sent[2:] == loads and len(stub.starts()) == 1
    assert all(longest_request(load) <= 256 for load in sent[:2])
    assert len(list(kept.folder.rglob("*.parquet"))) == len(loads)


def test_weights_that_compile_meet_each_load_s_prompts_first(stub, tmp_path):
    host, kept = local_host("path"), Recordings(tmp_path / "kept")
    sent, measure = [], host.measure
    host.measure = lambda each, **options: sent.append(each.load) or measure(each, **options)
    server, load = Server("gpt-oss-20b", max_model_len=256), Load(8, (6, 9), concurrency=2)
    server = server.replace(vllm_version="0.36.0")
    stub.set(version="0.36.0")
    assert not recorder.record({server: [Measurement(server, load)]}, kept, host).errors
    assert sent[2:] == [load.replace(output_tokens=4), load]
