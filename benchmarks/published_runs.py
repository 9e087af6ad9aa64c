"""The simulator's error on vLLM runs that others have published, on 1 to 8 GPUs with real weights.

    python benchmarks/published_runs.py RUNS.csv [--write] [--fit]

RUNS.csv holds the vLLM rows of silicon_sample.csv in NVIDIA's aiconfigurator (Apache-2.0), most of
which are InferenceX's. Beside it, configs/ holds that project's model configs.
docs/simulator.md gives the method.
"""

import argparse
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from tunelab import Load, Server, TunelabError
from tunelab.paths import DATA
from tunelab.simulator.constants import Constants
from tunelab.simulator.setups import MAX_OUTPUT_TOKENS, prepare
from tunelab.simulator.simulated_run import run_of

PAGE = DATA.parent / "docs/simulator.md"
MODELS = {
    "MiniMaxAI/MiniMax-M2.5": "minimax-m2.5",
    "meta-llama/Llama-3.1-70B": "llama-3.1-70b",
    "openai/gpt-oss-120b": "gpt-oss-120b",
    "nvidia/Llama-3.1-8B-Instruct-FP8": "llama-3.1-8b",
}
HELD_OUT = ("gpt-oss-120b", "llama-3.1-8b")  # named before the fit
FITTED = (
    "all_reduce_factor",
    "fp4_matmul_share",
    "expert_bandwidth_share",
    "quantised_expert_matmul_share",
    "expert_layer_us",
)
ASSUMED_VERSION = "0.14.0"  # the first with async scheduling by default, which InferenceX turns on
ROUNDS = 10  # of requests for each user, as InferenceX sends


class Case(NamedTuple):
    gpu: str
    server: Server
    load: Load


def read_rows(path: Path) -> pd.DataFrame:
    """The aggregated rows, without those whose batch or expert-parallel size is at fault."""
    rows = _aggregated(path).query("moe_ep_size != 16 and batch_size == users")
    return _with_cases(rows, path.parent)


def read_data_parallel_rows(path: Path) -> pd.DataFrame:
    """Those whose script has a data-parallel form. It gives each engine one GPU, not `tp_size`."""
    rows = _aggregated(path).query("attention_dp_size > 1 and gemm_quant_mode == 'nvfp4'")
    return _with_cases(rows.assign(tp_size=1), path.parent)


def _aggregated(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path).query("mode == 'agg'")
    users = rows.silicon_data_source.str.extract(r"silicon_concurrency=(\d+)")[0].astype(int)
    return rows.assign(users=users)


def _with_cases(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    rows = rows.assign(model=rows.model_path.map(MODELS), gpu=rows.system.str.removesuffix("_sxm"))
    rows = rows.assign(assumed=[_assumed(row, folder) for row in rows.itertuples()])
    return rows.assign(scripted=[_scripted(row) for row in rows.itertuples()])


def _assumed(row: Any, folder: Path) -> Case:
    """The rows state no flags."""
    stated = re.fullmatch(r"\d+\.\d+\.\d+", str(row.backend_version))
    model, quantization = row.model, row.gemm_quant_mode
    if model == "gpt-oss-120b":  # it ships in mxfp4
        quantization = None
    elif (model, quantization) == ("minimax-m2.5", "nvfp4"):
        model = str(folder / "configs/nvidia--MiniMax-M2.5-NVFP4.json")
    fp8_cache = row.gpu.startswith("b") or row.model.startswith("llama")
    server = Server(
        model,
        tensor_parallel_size=int(row.tp_size),
        data_parallel_size=int(row.attention_dp_size) if row.attention_dp_size > 1 else None,
        enable_expert_parallel=row.moe_ep_size > 1 or None,
        quantization=quantization,
        kv_cache_dtype="fp8" if fp8_cache else None,
        max_model_len=row.isl + row.osl,
        max_num_batched_tokens=8192,
        enable_prefix_caching=False,
        vllm_version=stated[0] if stated else ASSUMED_VERSION,
    )
    shortest = 0.8 if row.isl % 1024 == 0 else 1  # InferenceX draws lengths from 80% to 100%
    prompt, reply = ((int(shortest * length), length) for length in (row.isl, row.osl))
    requests = min(ROUNDS * row.users, MAX_OUTPUT_TOKENS // row.osl)
    return Case(row.gpu, server, Load(prompt, reply, concurrency=row.users, requests=requests))


def _scripted(row: Any) -> Case:
    case: Case = row.assumed
    return case._replace(server=case.server.replace(**_flags_in_script(row)))


def _flags_in_script(row: Any) -> dict[str, Any]:
    """What InferenceX's launch script adds, where we have read one for the row's release.

    They are in benchmarks/ of https://github.com/SemiAnalysisAI/InferenceX, at these commits.
    """
    if row.model == "minimax-m2.5" and row.backend_version == "0.19.0":  # 37fd238, 342ad5b
        return {
            "max_cudagraph_capture_size": 2048,
            "max_num_batched_tokens": 2 * int(row.isl),
            "stream_interval": 20,
        }
    if row.model == "gpt-oss-120b" and row.backend_version in ("0.15.1", "0.18.0"):
        return {"max_cudagraph_capture_size": 2048}  # 1f108c5, 127f068, 1c76373
    if (row.model, row.gpu) == ("llama-3.1-70b", "b200"):
        return {"cudagraph_mode": "FULL_DECODE_ONLY"}  # 5db7703, 24ea7de
    return {}


@cache
def predicted(case: Case, changes: tuple[tuple[str, float], ...] = ()) -> tuple[float, float]:
    """Mean TPOT and TTFT. A run that we say does not fit is given 0, an error of 100%."""
    try:
        setup = prepare(case.server, case.load, case.gpu, None, MAX_OUTPUT_TOKENS)
    except TunelabError:
        return 0, 0
    summary = run_of(setup.config, replace(setup.constants, **dict(changes)), case.load).summary()
    return summary["mean_tpot_ms"], summary["mean_ttft_ms"]


def with_errors(rows: pd.DataFrame) -> pd.DataFrame:
    tpot, ttft = np.transpose([predicted(case) for case in rows.scripted])
    assumed_tpot = np.array([predicted(case)[0] for case in rows.assumed])
    return rows.assign(
        tpot=100 * (tpot / rows.silicon_tpot_ms - 1),
        ttft=100 * (ttft / rows.silicon_ttft_ms - 1),
        assumed_tpot=100 * (assumed_tpot / rows.silicon_tpot_ms - 1),
    )


def report(rows: pd.DataFrame, data_parallel: pd.DataFrame) -> str:
    held_out = rows.model.isin(HELD_OUT)
    parts = {
        f"{model}, {gpu.upper()}": each for (model, gpu), each in rows.groupby(["model", "gpu"])
    }
    parts |= {"In the fit": rows[~held_out], "Held out": rows[held_out], "**All**": rows}
    parts["Apart: minimax-m2.5, data-parallel"] = data_parallel
    lines = [
        "| Published runs | Rows | TPOT | TPOT's bias | TTFT | TPOT, with assumed flags alone |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name, each in parts.items():
        tpot, ttft, assumed = map(_mean_and_median, (each.tpot, each.ttft, each.assumed_tpot))
        bias = each.tpot.median()
        lines.append(f"| {name} | {len(each)} | {tpot} | {bias:+.0f} | {ttft} | {assumed} |")
    return "\n".join(lines) + "\n"


def _mean_and_median(errors: pd.Series) -> str:
    return f"{errors.abs().mean():.1f} / {errors.abs().median():.0f}"


def fit(rows: pd.DataFrame) -> dict[str, float]:
    """With the assumed flags, on a sample of the shorter runs, as each try simulates them all."""
    quick = rows[~rows.model.isin(HELD_OUT) & (rows.osl <= 1024) & (rows.batch_size <= 128)]
    sample = quick.sample(100, random_state=0)
    start = np.array([getattr(Constants(), name) for name in FITTED])

    def errors(logs: np.ndarray) -> np.ndarray:
        changes = tuple(zip(FITTED, (start * np.exp(logs - 1)).tolist(), strict=True))
        tpot = np.array([predicted(case, changes)[0] for case in sample.assumed])
        return np.asarray(tpot / sample.silicon_tpot_ms - 1)

    # A share of a peak is at most 1. The logarithms start at 1, as the nudge is relative.
    highest = [
        1 - np.log(v) if "share" in k else np.inf for k, v in zip(FITTED, start, strict=True)
    ]
    options = {"diff_step": 0.1, "loss": "soft_l1", "f_scale": 0.1, "max_nfev": 6}
    best = least_squares(errors, np.ones(len(start)), bounds=(-np.inf, highest), **options).x
    return dict(zip(FITTED, (start * np.exp(best - 1)).round(2).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--write", action="store_true", help=f"put the table in {PAGE.name}")
    parser.add_argument("--fit", action="store_true", help="print new values for `Constants`")
    asked = parser.parse_args()
    rows = read_rows(asked.runs)
    if asked.fit:
        print(fit(rows))
        return
    table = report(with_errors(rows), with_errors(read_data_parallel_rows(asked.runs)))
    if asked.write:
        text = re.sub(
            r"\| Published runs \|.*\n(\|.*\n)*", lambda _: table, PAGE.read_text("utf-8")
        )
        PAGE.write_text(text, encoding="utf-8")
    print(table, end="")


if __name__ == "__main__":
    main()
