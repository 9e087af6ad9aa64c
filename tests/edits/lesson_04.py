from editing import Edit

SERVER = 'Server("llama-3.1-8b", max_model_len=8192, vllm_version="current")'
LAUNCH = "launch = lab.launch(server)"
# A start-up log cannot be simulated, so an edited server has none.
RECORDED_LAUNCH = {LAUNCH: f"launch = lab.launch({SERVER})"}
SHORT = {"[0, 512, 1024, 1536, 1920]": "[1024]"}


def in_a_smaller_cache(lesson):
    assert lesson.all_at_once.load.concurrency == 48
    assert lesson.all_at_once.provenance.settings.kv_cache_tokens == 12_288
    assert lesson.squeeze().provenance.settings.kv_cache_tokens == 12_288
    assert lesson.squeezed[-1].summary()["preemptions"] == 0


def with_less_room(lesson):
    assert lesson.share == 0.95 and lesson.at_most < 500_000
    assert lesson.all_at_once.summary()["preemptions"] > 0


def with_no_room(lesson):
    assert "leave 0.0 GiB,\nwhich holds at most 0 tokens" in lesson.printed


EDITS = [
    Edit(
        "half the cache, and users out of order",
        {"cache_gib = 3": "cache_gib = 1.5", "concurrency=[48]": "concurrency=[48, 12]"},
        in_a_smaller_cache,
    ),
    Edit(
        "the common advice",
        {"max_model_len=8192": "max_model_len=8192, gpu_memory_utilization=0.95"}
        | RECORDED_LAUNCH
        | SHORT,
        with_less_room,
    ),
    Edit(
        "a model too large for the card",
        {"model_shape(server.model)": 'model_shape("llama-3.1-70b")'},
        with_no_room,
    ),
    Edit("a cache below one request", {"cache_gib = 3": "cache_gib = 0.1"}, refused="Raise it"),
]
