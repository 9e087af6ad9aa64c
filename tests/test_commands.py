"""A server as its owner wrote it: a pasted command, or a YAML file."""

import json
import shlex
import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tunelab import Server, TunelabError
from tunelab.releases.flags import not_modelled
from tunelab.releases.reading import read_command
from tunelab.releases.shell import MAX_CHARACTERS, statements

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SECRET = "opensesame123"
FLAGS = "-tp 2 --max-model-len 8192"
SERVE = f"vllm serve org/m {FLAGS}"
PLAIN = Server("org/m", "auto", tensor_parallel_size=2, max_model_len=8192)


def served(flags):
    return Server.from_command(f"vllm serve org/m {flags}")


@pytest.mark.parametrize(
    "command",
    [
        SERVE,
        SERVE.split(),
        "vllm serve org/m --tensor_parallel_size=2 --max_model_len 8K",
        "vllm serve --tensor-parallel 2 org/m --max-model=8192",
        "vllm serve -tp=2 --model org/m --max-model-len 1 --max-model-len 8192",
        f"python3 -m vllm.entrypoints.openai.api_server --model=org/m {FLAGS}",
        f"--model org/m {FLAGS}",
        f"{SERVE} --host 0.0.0.0 --port $PORT --served-model-name a b --ssl-keyfile k.pem",
        f"(venv) me@box:~/a$ sudo nohup /opt/bin/{SERVE} > vllm.log 2>&1 &",
        f"$ CUDA_VISIBLE_DEVICES=0,1 uv run {SERVE} 2>&1 | tee log  # it's the big one",
        f"!{SERVE} &>log",
        f"> {SERVE}",
        f"`{SERVE}`",
        f"```bash\n# start it\npip install vllm && {SERVE}; echo done\n```\n",
        "\ufeffvllm serve org/m \\\r\n  -tp 2 \\  \r\n  --max-model-len 8192\r\n",
        "vllm serve org/m \\\n> -tp 2 \\ # two cards\n  --max-model-len 8192 \\\n  > log",
        "vllm serve org/m \\ -tp 2 \\ --max-model-len 8192 \\",
        "vllm serve org/m `\n  -tp 2 ^\n  --max-model-len 8192",
        "vllm\u00a0serve \u201corg/m\u201d -tp \u20182\u2019 \u2013max-model-len 8192",
        'M=org/m\nexport N="-tp 2"\nexec vllm serve "${M}" $N --max-model-len ${LEN:-8192}',
        f"bash -lc '{SERVE}'",
        f"docker run --rm -it --gpus all -v $(pwd):/w -p 80:80 me/vllm:v1.2.3 org/m {FLAGS}",
        f"podman run -d --ipc=host --entrypoint vllm me/image serve org/m {FLAGS}",
        f'docker run --entrypoint /bin/bash me/image -c "cd /w && {SERVE}"',
        f"docker run --gpus '\"device=0,1\"' -e HF_TOKEN=<your token> me/vllm org/m {FLAGS}",
        f"vllm serve org/m --api-key <YOUR API KEY> {FLAGS} <in >out",
    ],
)
def test_a_command_is_read_however_it_was_pasted(command):
    assert Server.from_command(command) == PLAIN


@pytest.mark.parametrize(
    ("flags", "field", "value"),
    [
        ("--max-model-len 32k", "max_model_len", 32_000),
        ("--max-model-len 32K", "max_model_len", 32_768),
        ("--max-model-len 25.6k", "max_model_len", 25_600),
        ("--max-model-len 8 --max-model-len -1", "max_model_len", None),
        ("--max-model-len auto", "max_model_len", None),
        ("--kv-cache-memory 20G", "kv_cache_memory_bytes", 20 * 2**30),
        ("--device-memory-utilization .8", "gpu_memory_utilization", 0.8),
        ("--enable-chunked-prefill=False", "enable_chunked_prefill", False),
        ("--enable-chunked-prefill true", "enable_chunked_prefill", True),
        ("--disable-prefix-caching", "enable_prefix_caching", False),
        ("--no-enable_prefix_caching --enable-prefix-caching", "enable_prefix_caching", True),
        ("--no-async-scheduling", "async_scheduling", False),
        ("--enforce-eager --no-enforce-eager", "enforce_eager", False),
        ("-q awq", "quantization", "awq"),
        ("--quantization None", "quantization", None),
        ("-O0", "optimization_level", 0),
        ("-O=1", "optimization_level", 1),
        ("-O 3", "optimization_level", 3),
        ("-cc.cudagraph_mode=piecewise", "cudagraph_mode", "PIECEWISE"),
        ("""--compilation_config '{"cudagraph_mode": "FULL"}'""", "cudagraph_mode", "FULL"),
        ("-O \u2018{\u201ccudagraph_mode\u201d: \u201cNONE\u201d}\u2019", "cudagraph_mode", "NONE"),
    ],
)
def test_a_flag_means_what_it_means_to_vllm(flags, field, value):
    server = served(flags)
    assert (getattr(server, field), server.extra_args) == (value, ())


def test_other_compilation_keys_are_dotted_so_that_vllm_keeps_them_beside_the_mode():
    dotted = ("--compilation-config.cudagraph_capture_sizes", "[1, 2]")
    server = served("""-cc '{"cudagraph_mode": "FULL", "cudagraph_capture_sizes": [1, 2]}'""")
    assert (server.cudagraph_mode, server.extra_args) == ("FULL", dotted)
    edited = served("""-cc '{"cudagraph_capture_sizes": [1, 2]}'""").replace(cudagraph_mode="FULL")
    assert edited.extra_args == dotted
    added = served("-cc.custom_ops+ -a -cc.custom_ops+=b -cc.cudagraph_mode=FULL").extra_args
    assert added[1::2] == ("-a", "b")


def test_a_model_with_stretched_positions_may_be_longer_than_its_own_limit():
    command = "vllm serve Qwen/Qwen2.5-7B-Instruct --max-model-len 128K"
    stretched = Server.from_command(f"{command} --hf-overrides.rope_scaling.factor 4")
    assert (stretched.model, stretched.max_model_len) == ("qwen2.5-7b", 131_072)
    with pytest.raises(TunelabError, match="32768 positions"):
        Server.from_command(command)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--seed=-1 --trust-remote-code --tool-call-parser hermes --no-enable-log-requests", []),
        ("-pp 1 -dcp=1 --cpu-offload-gb 0 --disable-lora --performance-mode throughput", []),
        ("-pp 1 -pp 2", ["-pp (--pipeline-parallel-size)"]),
        ("--enable_lora --lora-modules a=b c=d", ["--enable-lora", "--lora-modules"]),
        ("--kv-events-config.publisher zmq", ["--kv-events-config.publisher"]),
        ("--performance-mode interactivity", ["--performance-mode"]),
        ("--from-the-future 3 -zz", ["--from-the-future", "-zz"]),
    ],
)
def test_other_flags_are_kept_and_named_unless_they_change_nothing(flags, named):
    server = served(flags)
    assert server.extra_args == tuple(flags.split())
    assert not_modelled(server.extra_args) == named


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("vllm/vllm-openai:v0.10.1.1", "0.10.1.1"),
        ("docker.io/vllm/vllm-openai:v0.8.5.post1", "0.8.5.post1"),
        ("vllm/vllm-openai:v0.26.0-cu129@sha256:ab12", "0.26.0"),
        ("vllm/vllm-openai:latest", "current"),
        ("vllm/vllm-openai", "current"),
        ("vllm/vllm-openai:gptoss", None),
        ("nvcr.io/nvidia/vllm:25.09-py3", None),
    ],
)
def test_the_official_images_tag_names_the_release(image, version):
    assert Server.from_command(f"docker run $OPTIONS {image} org/m").vllm_version == version


def test_on_an_old_image_a_compilation_level_is_not_an_optimization_level():
    server = Server.from_command("docker run vllm/vllm-openai:v0.9.2 --model org/m -O3")
    assert (server.optimization_level, server.command()) == (None, "vllm serve org/m -O3")


@pytest.mark.parametrize(
    ("command", "engine"),
    [
        (f"VLLM_USE_V1=0 {SERVE}", "v0"),
        (f"export VLLM_USE_V1=0\nenv VLLM_USE_V1=1 {SERVE}", "v1"),
        (f"VLLM_USE_V1=0 python other.py; {SERVE}", "auto"),
        ("docker run --env=VLLM_USE_V1=0 me/vllm org/m", "v0"),
        ("VLLM_USE_V1=0 docker run -e VLLM_USE_V1 me/vllm org/m", "v0"),
        ("VLLM_USE_V1=0 docker run me/vllm org/m", "auto"),
    ],
)
def test_the_engine_variable_counts_where_it_would_reach_vllm(command, engine):
    assert Server.from_command(command).engine == engine


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"VLLM_ATTENTION_BACKEND=FLASHINFER {SERVE}", "Not modelled.*VLLM_ATTENTION_BACKEND"),
        ("docker run -eNCCL_P2P_DISABLE=1 --env-file a me/vllm m", "NCCL_P2P_DISABLE, --env-file"),
        ("docker run $IMAGE --model m", "the image's tag"),
        ("docker run -e VLLM_USE_V1=0 vllm/vllm-openai:v0.26.0 m", "ignores VLLM_USE_V1"),
    ],
)
def test_a_variable_that_may_matter_is_named(command, words):
    with pytest.warns(UserWarning, match=words):
        Server.from_command(command)


@pytest.mark.parametrize(
    "command",
    [
        f"{SERVE} --api-key {SECRET} {SECRET}2",
        f"{SERVE} --api_key={SECRET} --hf-tok {SECRET}",
        f"{SERVE} --apikey {SECRET}",
        f"HF_TOKEN={SECRET} VLLM_API_KEY={SECRET} {SERVE}",
        f"export HF_TOKEN={SECRET}\n{SERVE} --other $HF_TOKEN --more ${{MY_KEY:-{SECRET}}}",
        f"docker run -e VLLM_API_KEY={SECRET} --env HF_TOKEN={SECRET} me/vllm org/m {FLAGS}",
        f"""{SERVE} --model-loader-extra-config '{{"s3_secret_access_key": "{SECRET}"}}'""",
        f"{SERVE} --kv-transfer-config.extra.password {SECRET}",
        f"{SERVE} --otlp-traces-endpoint https://me:{SECRET}@collector.example",
    ],
)
def test_a_key_is_dropped(command):
    reading = read_command(command)
    assert reading.settings["max_model_len"] == 8192
    assert SECRET not in repr(reading)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "no `vllm serve`"),
        ("vllm bench serve --model m", "no `vllm serve`"),
        (f"# {SERVE}", "is a comment"),
        (None, "is text like"),
        ("vllm serve -tp 2", "No model"),
        (f"vllm serve --api-key {SECRET} org/m", "No model"),
        (f"{SERVE} &\n{SERVE}", "starts 2 servers"),
        (f"{SERVE}\n  --enforce-eager", "backslash"),
        (f"{SERVE} \\\n# --seed 1 \\\n  --enforce-eager", "no comment"),
        (f"{SERVE} --api-key '{SECRET}", "' on its line 1 is never closed"),
        (f"{SERVE} --api-key= {SECRET}", "A word after --api-key"),
        (f"{SERVE} --api-key -{SECRET}", "needs a value"),
        (f"{SERVE} --api={SECRET}", "--api-key, --api-server-count"),
        (f"vllm serve s3://me:{SECRET}@bucket/m", "holds one"),
        (f"{SERVE} --model other", "already named"),
        (f"{SERVE} --served-model-name a $MORE", "variable that holds flags"),
        ("vllm serve $MODEL", r"The model is given as \$MODEL"),
        ("M=a vllm serve $M", r"given as \$M"),
        ("vllm serve <model> --port 1", "a placeholder"),
        ("vllm serve m -tp $(nproc)", "a substitution"),
        ("N=1\nif big; then\nN=8\nfi\nvllm serve m -tp=$N", r"given as \$N"),
        (f"VLLM_USE_V1=$V {SERVE}", "as 0 or 1"),
        ("docker run --rm", "names no image"),
        ('ARGS=(\n  -tp 2\n)\nvllm serve m "${ARGS[@]}"', "variable that holds flags"),
        (f"{SERVE} -max-num-seqs 2", "two dashes"),
        (f"{SERVE} --tp 2", "Write -tp"),
        (f"{SERVE} --max-num 2", "--max-num-batched-tokens, .*--max-num-seqs"),
        (f"{SERVE} --max-num-seqs --enforce-eager", "needs a value"),
        (f"{SERVE} --max-model-len 1.5K", "whole number"),
        (f"{SERVE} --max-model-len 32,768", "whole number"),
        (f"{SERVE} --gpu-memory-utilization 90%", "a share"),
        (f"{SERVE} --enforce-eager=maybe", "true, false"),
        (f"{SERVE} --config a.yaml --config b.yaml", "twice"),
        (f"{SERVE} --config absent.yaml", "No such file"),
        pytest.param(SERVE + " " * MAX_CHARACTERS, "65,536 characters", id="long"),
        pytest.param("A=aa\n" + "A=$A$A\n" * 60 + SERVE, "65,536 characters", id="growing"),
    ],
)
def test_a_bad_command_names_its_cause_and_no_key(command, cause):
    with pytest.raises(TunelabError, match=cause) as refusal:
        Server.from_command(command)
    assert SECRET not in str(refusal.value)


def test_nothing_in_a_command_is_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Server.from_command(f"touch a; {SERVE} --port $(touch b) > c | touch d") == PLAIN
    assert list(tmp_path.iterdir()) == []


def test_words_are_split_as_a_shell_splits_them():
    script = r"""A='x  y'; printf '%s\n' $A "$A" a$A'$A'b "q\"\$\n" \a '' a#b ${B:-c} x\ y # d"""
    printed = subprocess.run(["sh", "-c", script], env={}, capture_output=True, text=True).stdout
    assert statements(script)[1][2:] == printed.splitlines()


WORDS = f"{SERVE} docker run -e -c --config -O -cc --model = $A A=1 ' \" \\ # ; >".split()


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from([*WORDS, "\n", SERVE]) | st.text(max_size=3)).map(" ".join))
def test_any_text_gives_a_server_or_a_message(text):
    try:
        assert Server.from_command(text).model
    except TunelabError as error:
        assert "\n" not in str(error)


def maybe(*values):
    return st.sampled_from([None, *values])


EXTRAS = [
    ["--seed=-1"],
    ["-pp", "2"],
    ["--trust-remote-code"],
    ["--lora-modules", "a=b", "c=$d"],
    ["--hf-overrides", json.dumps({"note": "it's; a \\ # \u201cvalue\u201d"})],
    ["--compilation-config.mode", "3"],
]
SETTINGS = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["llama-3.1-8b", "qwen2.5-7b", "org/m", "/my models/$a (1)"]),
        "engine": st.sampled_from(["v1", "v0", "auto"]),
        "tensor_parallel_size": st.sampled_from([1, 2]),
        "max_model_len": maybe(2048, 32_000),
        "max_num_seqs": st.none() | st.integers(1, 512),
        "max_num_batched_tokens": maybe(512, 32_768),
        "enable_chunked_prefill": maybe(True, False),
        "enable_prefix_caching": maybe(True, False),
        "gpu_memory_utilization": st.none() | st.floats(1e-6, 1),
        "num_gpu_blocks_override": maybe(4000),
        "block_size": maybe(16, 64),
        "long_prefill_token_threshold": maybe(0, 256),
        "dtype": maybe("auto", "half"),
        "quantization": maybe("fp8", "awq"),
        "kv_cache_dtype": maybe("auto", "fp8"),
        "enforce_eager": st.booleans(),
        "load_format": maybe("dummy", "safetensors"),
        "extra_args": st.lists(st.sampled_from(EXTRAS), unique_by=str).map(
            lambda chosen: [word for words in chosen for word in words]
        ),
    }
)
RECENT = st.fixed_dictionaries(
    {
        "engine": st.just("v1"),
        "kv_cache_memory_bytes": maybe(10**10),
        "async_scheduling": maybe(True, False),
        "optimization_level": maybe(0, 3),
        "cudagraph_mode": maybe("NONE", "FULL"),
    }
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(SETTINGS, st.just({}) | RECENT)
def test_a_servers_command_gives_the_server_back(usual, recent):
    try:
        server = Server(**usual | recent)
        command = server.command()
    except TunelabError:
        assume(False)
    assert Server.from_command(command) == server
    assert Server.from_command(shlex.split(command)) == server


def test_one_rank_comes_back_from_its_command():
    server = Server("llama-3.1-70b", one_rank_of=4, quantization="fp8")
    assert Server.from_command(server.command()) == server


CONFIG = f"""\
# production
model: org/m
port: 8000
api-key: [{SECRET}, other]
hf_token: -{SECRET}
tensor_parallel_size: 2
max-model-len: 8K
enable-prefix-caching: false
enable-lora: false
disable-log-stats: false
trust-remote-code: true
quantization:
compilation-config:
  cudagraph_mode: FULL
speculative-config: {{method: ngram}}
"""


@pytest.fixture
def config(tmp_path):
    return tmp_path / "server.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_is_its_flags(config, encoding):
    config.write_text(CONFIG, encoding, newline="\r\n")
    assert Server.from_command(f"vllm serve --config {config}") == PLAIN.replace(
        engine="v1",
        enable_prefix_caching=False,
        cudagraph_mode="FULL",
        extra_args=["--trust-remote-code", "--speculative-config", '{"method": "ngram"}'],
    )


def test_the_command_wins_over_its_config_file_wherever_that_is_named(config):
    config.write_text(CONFIG)
    server = Server.from_command(f"vllm serve org/other -tp 4 --config={config}")
    assert (server.model, server.tensor_parallel_size) == ("org/other", 4)
    assert server.max_model_len == 8192


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no settings"),
        (f"api-key={SECRET}", "no settings"),
        (f"model: m\napi-key: '{SECRET}", "line 2"),
        (f"model: m\napi-key: !{SECRET} x", "line 2"),
        ("model: m\n---\nmodel: n", "one YAML document"),
        (f"model: m\n--api-key {SECRET}: 1", "Setting 2"),
        ("model: m\nmax-model-len: [1, 2]", "max-model-len has a value"),
        ("model: m\nmax-num-seqs: yes", "needs a value"),
        ("model: m\nconfig: other.yaml", "another config"),
        ("a: &a [1]\nb: [*a, *a]", "alias"),
        ("port: 1", "No model"),
        ("model: \udce9", "UTF-8"),
        pytest.param("a: " + "[" * 1000 + "]" * 1000, "cannot read", id="deep"),
        pytest.param("#" * 70_000, "64 KiB", id="large"),
    ],
)
def test_a_bad_config_file_names_its_cause_and_no_key(config, content, cause):
    config.write_text(content, errors="surrogateescape")
    with pytest.raises(TunelabError, match=cause) as refusal:
        Server.from_command(["vllm", "serve", "--config", str(config)])
    assert SECRET not in str(refusal.value)
