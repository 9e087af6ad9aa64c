import json
import shlex
from dataclasses import replace

import pytest

from helpers import bench, tunelab, warned
from standin import TGI
from tunelab import Goal, Lab, Load, Runs, Server, TunelabError, compare, from_tgi, read_runs
from tunelab.results.comparison import Comparison

GOAL = Goal(ttft_ms=5000)
SMALL = ("--input-tokens", 8, "--output-tokens", 2, "--users", 2)


def compared(a, b, **options):
    return compare(a.url, b.url, Load(8, 4), users=[1, 2], goal=GOAL, progress=False, **options)


def test_both_servers_get_the_same_new_prompts_in_turns(standin):
    order = []
    a, b = (standin(on_request=lambda _, name=name: order.append(name)) for name in "AB")
    compare(a.url, b.url, Load(8, 2, requests=1, warmup=0), users=[1], goal=GOAL, rounds=4)
    prompts = [body["prompt"] for body in a.bodies]
    assert "".join(order) == "ABBAABBA"
    assert prompts == [body["prompt"] for body in b.bodies] and len(set(prompts)) == 4


def paced(*stretches):
    """Rounds of one recorded run, with each round's clock stretched by an (A, B) pair."""
    run = Lab("recorded").sweep(
        Server("llama-3.1-8b", max_model_len=8192), Load(512, 128, concurrency=4)
    )[0]
    times = [name for name in run.table if name.endswith("_s")]
    runs = (
        replace(run, label=label, table=run.table.assign(**{n: run.table[n] * by for n in times}))
        for pair in stretches
        for label, by in zip("AB", pair, strict=True)
    )
    return Comparison(Runs(runs), GOAL)


@pytest.mark.parametrize(
    ("stretches", "verdict"),
    [
        ([(1, 1.01), (2, 2), (3, 2.99)], "no worse"),  # drift that falls on both cancels
        ([(1, 0.5), (1, 0.51), (1, 0.49)], "no worse"),
        ([(1, 1.3), (2, 2.61), (3, 3.89)], "worse"),
        ([(1, 1.05), (1, 1.051), (1, 1.049)], "no worse"),  # real, but within the noise
        ([(1, 0.7), (1, 2), (1, 1.2)], "unclear"),
    ],
)
def test_the_verdict_follows_the_paired_ratios(stretches, verdict):
    assert paced(*stretches).verdict == verdict


def test_a_slower_or_failing_server_exits_1(standin, tmp_path):
    fast, out = standin(), tmp_path / "runs.parquet"
    done = tunelab("compare", fast.url, standin(first_s=0.3).url, *SMALL, "--ttft-ms", 250,
                   "--rounds", 4, "--json", "--out", out)  # fmt: skip
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "worse")
    assert len(read_runs(out)) == 8
    broken = tunelab("compare", fast.url, standin(fault="http").url, *SMALL)
    assert broken.returncode == 1 and "completed no request" in broken.stdout
    assert compared(fast, standin(fault="http", fault_every=3)).verdict == "worse"


def test_a_faster_server_exits_0(standin):
    done = tunelab("compare", standin(first_s=0.2, gap_s=0.1).url, standin().url, *SMALL)
    assert done.returncode == 0 and "Verdict: B is no" in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--users", "a"], "--users"),
        (["--rounds", 1], "rounds"),
        (["--workload", "x"], "Try:"),
        (["--noise", 10], "For 10%, give 0.1"),
    ],
)
def test_bad_options_exit_2_before_any_request(standin, words, cause):
    done = tunelab("compare", (server := standin()).url, server.url, *words)
    assert done.returncode == 2 and cause in done.stderr and not server.bodies


@pytest.mark.parametrize("noise", [1, 10, -0.1, float("nan"), "10%"])
def test_noise_is_a_share_below_1(standin, noise):
    with pytest.raises(TunelabError, match="from 0 to below 1"):
        compared(server := standin(), server, noise=noise)
    with pytest.raises(TunelabError, match="from 0 to below 1"):
        Comparison(Runs(), GOAL, noise)
    assert not server.paths


def test_tgis_habits_are_measured_truly_with_a_warning(standin):
    run = bench(standin(**TGI, most_tokens=3), 32, 10, requests=4)
    assert (run.summary()["total_input_tokens"], run.summary()["total_output_tokens"]) == (128, 12)
    assert [len(times) for times in run.table.chunk_s] == [3] * 4
    assert warned(run, "refused token ids") and warned(run, "ignore_eos")


def test_requests_past_tgis_limit_are_failures(standin):
    run = bench(standin(**TGI, first_s=2), requests=130, warmup=0)
    assert run.summary()["failures"] == {"http": 2} and warned(run, "429")


def test_shorter_replies_do_not_win_on_goodput(standin):
    result = compared(standin(**TGI, most_tokens=2, gap_s=0.02), standin(gap_s=0.02))
    assert set(result.table.verdict[:, "goodput"]) == {"unclear"}
    assert any("replies differ in length" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    "command",
    [
        "text-generation-launcher --model-id a/b --num-shard 2 --max-total-tokens 4096",
        "--model-id=a/b --num-shard=2 \\\r\n  --max-total-tokens=4096",
        "docker run --gpus all -p 8080:80 -e HF_TOKEN=hf_secret -e MODEL_ID=a/b -e NUM_SHARD=2 "
        "ghcr.io/huggingface/text-generation-inference:3.0 --max-total-tokens 4096",
    ],
)
def test_a_tgi_command_translates_however_it_is_written(command):
    result = from_tgi(command)
    assert result.command == "vllm serve a/b --tensor-parallel-size 2 --max-model-len 4096"
    assert "hf_secret" not in repr(result)


def test_flags_with_no_equivalent_are_named_and_keys_are_not_shown():
    done = tunelab("from-tgi", "--model-id m --waiting-served-ratio 1.2 --new 1 --api-key sesame")
    assert all(flag in done.stdout for flag in ("--waiting-served-ratio", "--new", "--api-key"))
    assert "sesame" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("option", "flags", "reason"),
    [
        ("--quantize awq", " --quantization awq", None),
        ("--quantize marlin", "", "picks Marlin"),
        ("--quantize bitsandbytes-nf4", "", "has no --quantization bitsandbytes"),
        ("--cuda-memory-fraction 0.95", "", "would only shrink the KV cache"),
        ("--cuda-memory-fraction 0.5", " --gpu-memory-utilization 0.5", None),
        ("--cuda-graphs 0", " --enforce-eager", None),
        ("--max-concurrent-requests 128", " --max-num-queued-reqs 128", None),
    ],
)
def test_a_translation_is_for_the_current_release(option, flags, reason):
    result = from_tgi(f"--model-id m {option}")
    assert result.command == f"vllm serve m{flags}"
    assert reason in result.left_out[option.split()[0]] if reason else not result.left_out


def test_a_models_name_stays_text_in_the_command():
    name = "a b; $(touch x) 'c'"
    assert shlex.split(from_tgi(["--model-id", name]).command) == ["vllm", "serve", name]


@pytest.mark.parametrize(
    ("command", "cause"),
    [("--num-shard 2", "no model"), ("ls -l", "no text-gen"), ("--model-id 'a", "cannot be read")],
)
def test_a_bad_tgi_command_names_the_cause(command, cause):
    with pytest.raises(TunelabError, match=cause):
        from_tgi(command)
