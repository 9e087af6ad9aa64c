"""Start-up logs, and vLLM's own modules, as they differ between releases."""

import subprocess
import sys

import pytest

from tunelab import Server, offline
from tunelab.launch.engines import IMPORT_CHECK
from tunelab.observe.log import check_applied, explain_exit, read_settings

BUDGET = "Chunked prefill is enabled with max_num_batched_tokens={}."
TOO_SMALL = "ValueError: 16 GiB is needed, which is larger than the available KV cache memory."


def log(version, *lines, chunked=True):
    engine = f"Initializing a V1 LLM engine (v{version}) with config: max_seq_len=8192, "
    return "\n".join([f"{engine}enable_chunked_prefill={chunked}", *lines])


@pytest.mark.parametrize("version", ["0.11.1", "0.11.2"])
def test_a_stray_default_budget_does_not_stop_a_correct_server(version):
    settings = read_settings("\n".join([BUDGET.format(2048), BUDGET.format(512), log(version)]))
    check_applied(Server("my/own", max_num_batched_tokens=512), settings)
    assert settings.max_num_batched_tokens == 512
    unchunked = read_settings(log(version, BUDGET.format(2048), chunked=False))
    assert unchunked.max_num_batched_tokens is None


def test_a_budget_that_has_no_line_is_read_from_the_arguments():
    text = log("0.36.0", "non-default args: {'max_num_batched_tokens': 2048}")
    assert read_settings(text).max_num_batched_tokens == 2048


def test_the_cache_after_warm_up_overrules_the_estimate():
    estimate = "Available KV cache memory: 60.50 GiB"
    final = ["GPU KV cache size: 460,800 tokens", "Extended KV cache to 7200 blocks (56.25 GiB)."]
    settings = read_settings(log("0.36.0", estimate, *final))
    assert (settings.kv_cache_gib, settings.kv_cache_tokens) == (56.25, 460_800)
    assert read_settings(log("0.33.0", estimate)).kv_cache_gib == 60.5


def test_a_real_log_of_0_36_0(samples):
    settings = read_settings((samples / "vllm_server_0.36.0.log").read_text())
    assert (settings.engine, settings.vllm_version) == ("v1", "0.36.0")
    assert (settings.kv_cache_gib, settings.kv_cache_tokens) == (116.02, 921_600)
    assert (settings.max_num_batched_tokens, settings.weights_gib) == (8192, 15.46)


@pytest.mark.parametrize(("file", "engine"), [("core.py:45", "v1"), ("llm_engine.py:232", "v0")])
def test_0_7_0s_engine_is_known_by_the_file_that_logs_it(file, engine):
    line = f"INFO 01-28 10:00:00 {file}] Initializing an LLM engine (v0.7.0) with config: x"
    assert read_settings(line).engine == engine


@pytest.mark.parametrize(
    ("version", "given", "advice"),
    [
        ("0.33.0", "", "raise gpu_memory_utilization"),
        ("0.34.0", "", "use an fp8 KV cache"),
        ("0.36.0", "'gpu_memory_utilization': 0.9", "leave gpu_memory_utilization unset"),
        ("0.36.0", "'kv_cache_memory_bytes': 1000", "raise kv_cache_memory_bytes"),
    ],
)
def test_the_advice_on_a_small_cache_suits_the_release(version, given, advice):
    text = log(version, f"non-default args: {{{given}}}", TOO_SMALL)
    assert f"\nLower max_model_len, or {advice}" in explain_exit(text)


def test_an_error_that_a_warning_quotes_is_not_the_cause():
    text = (
        "WARNING 12-31 13:29:31 [__init__.py:2498] This can cause `OSError: Too many open files`.\n"
        "pydantic_core.ValidationError: 1 validation error for SpeculativeConfig\n"
        "  Value error, Invalid repository ID: 'a/draft'.\n"
        "Please verify the following requirements:\n"
    )
    cause = explain_exit(text)
    assert cause.startswith("ValidationError") and cause.endswith("repository ID: 'a/draft'.")


def with_vllm(folder, files, *command):
    for name, text in files.items():
        (path := folder / "vllm" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    variables = {"PYTHONPATH": str(folder)}
    return subprocess.run(
        [sys.executable, "-P", *command], env=variables, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("module", ["cli/serve.py", "openai/api_server.py"])
def test_the_install_check_loads_the_server_wherever_it_is(tmp_path, module):
    files = {f"entrypoints/{module}": "print('the server')"}
    assert with_vllm(tmp_path, files, "-c", IMPORT_CHECK).stdout == "the server\nvLLM imports\n"


def test_an_offline_run_needs_none_of_the_api_servers_modules(tmp_path):
    top = """
class EngineArgs:
    def add_cli_args(parser):
        parser.add_argument("--max-num-seqs", type=int)
        return parser

def LLM(model, **settings):
    print(model, settings)
    raise SystemExit
"""
    parser = "from argparse import ArgumentParser as FlexibleArgumentParser"
    files = {"__init__.py": top, "engine/arg_utils.py": parser}
    done = with_vllm(tmp_path, files, offline.__file__, "m", "--max-num-seqs", "4")
    assert done.stdout == "m {'disable_log_stats': False, 'max_num_seqs': 4}\n"
