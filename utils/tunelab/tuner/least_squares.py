"""Fitting the cost model's constants to measured runs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace

import numpy as np
from scipy.optimize import least_squares
from tqdm.auto import tqdm

from tunelab.results.run import Run
from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.simulated_run import run_of
from tunelab.specs.layers import Experts, LatentAttention, Recurrent
from tunelab.specs.load import Load, Mix

# TTFT hangs on which step a request happens to catch, so it counts for less.
_WEIGHTS = {"output_throughput": 1, "mean_e2el_ms": 1, "median_itl_ms": 1, "mean_ttft_ms": 0.5}
_PULL = 0.2  # towards the starting values, which settles what the runs say little about
# Harder for these, or CPU time and GPU time stand in for each other, and mislead for other models.
_HARDER_PULLS = {"bandwidth_share": 3.0, "kernel_layer_us": 0.5, "step_ms": 0.3}
_OUTLIER = 0.05  # errors past this count linearly, so that one disturbed run cannot steer the fit
_REACHES = (0.7, 0.7, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1)  # the most that a logarithm moves, by round
# V0 detokenizes in the engine and fuses no kernels. From V1's values, a fit blames other constants.
_V0_START = Constants(step_ms=3.5, sequence_us=100, fp8_layer_us=50)
# Releases after 0.26 start near 0.36.0, which spends far less time outside its large kernels.
_RECENT_START = Constants(
    bandwidth_share=0.91,
    matmul_share=0.69,
    fp8_matmul_share=0.58,
    int4_matmul_share=0.75,
    int4_bandwidth_share=0.5,
    attention_share=0.68,
    kernel_layer_us=40,
    fp8_layer_us=4,
    int4_layer_us=4,
    int4_floor_us=40,
    int4_serial_share=0.25,
    request_layer_us=0.2,
    latent_layer_us=20,
    recurrent_layer_us=12,
    expert_launch_us=700,
    shared_expert_launch_us=400,
    fp8_expert_matmul_share=0.4,
    mxfp4_bandwidth_share=0.6,
    mxfp4_matmul_share=0.85,
    mxfp4_layer_us=15,
    mxfp4_launch_us=1000,
    latent_launch_us=130,
    recurrent_launch_us=1400,
    recurrent_mixed_us=700,
    admission_ms=0.5,
    step_ms=1,
    sequence_us=10,
    piecewise_layer_us=230,
    eager_layer_us=740,
    prefill_layer_us=750,
    api_request_ms=1.25,
    api_prompt_token_us=0.5,
    api_token_us=45,
    expert_bandwidth_share=0.85,
    expert_layer_us=17,
)
# The suite's prompts are too short to tell these apart, and long prompts depend on the split.
_RECENT_PULLS = _HARDER_PULLS | {"matmul_share": 3.0, "attention_share": 3.0}
_ALL = tuple(field.name for field in fields(Constants))
_OF_OTHER_LAYERS = tuple(name for name in _ALL if re.search("expert|mxfp4|latent|recurrent", name))
_OF_DENSE_LAYERS = tuple(name for name in _ALL if name not in _OF_OTHER_LAYERS)

Point = tuple[Deployment, Load | Mix, Sequence[Run]]


def fit(points: Sequence[Point], *, progress: bool = False) -> Constants:
    """Dense models first, so that a fault in our model of other layers cannot bend their fit."""
    constants, harder = _start_for(points[0][0])
    dense = [point for point in points if not _has_other_layers(point[0])]
    others = [point for point in points if _has_other_layers(point[0])]
    if dense:
        constants = _fitted(dense, constants, _OF_DENSE_LAYERS, harder, progress)
    if others:
        names = _OF_OTHER_LAYERS if dense else _ALL
        constants = _fitted(others, constants, names, harder, progress)
    return constants


def _has_other_layers(config: Deployment) -> bool:
    """Those with constants of their own."""
    layers = config.model.layers
    return any(isinstance(group, Experts | LatentAttention | Recurrent) for group in layers)


def _fitted(
    points: Sequence[Point],
    first: Constants,
    names: Sequence[str],
    harder: dict[str, float],
    progress: bool,
) -> Constants:
    """Simulates every point again and again, moving these constants until it matches its runs.

    A small change moves whole requests from one step to another, so the errors are jagged. Each
    round therefore takes slopes over a wide nudge, and solves the problem as if it were linear.
    """
    start = np.array([getattr(first, name) for name in names])
    pulls = [harder.get(name, _PULL) for name in names]
    measured = [np.mean([_figures(run) for run in runs], axis=0) for _, _, runs in points]

    def constants_at(values: Iterable[float]) -> Constants:
        return replace(first, **dict(zip(names, values, strict=True)))

    def errors(logs: np.ndarray) -> np.ndarray:
        constants = constants_at((start * np.exp(logs)).tolist())
        predicted = [_figures(run_of(config, constants, load)) for config, load, _ in points]
        off = np.nan_to_num(np.subtract(predicted, measured)) * list(_WEIGHTS.values())
        return np.concatenate([off.ravel(), pulls * logs])

    logs = np.zeros(len(start))
    here = errors(logs)
    for turn, reach in enumerate(tqdm(_REACHES, "Fitting", leave=False, disable=not progress)):
        nudge = (-1) ** turn * reach / 3
        slopes = [(errors(logs + nudge * axis) - here) / nudge for axis in np.eye(len(logs))]
        move = _best_move(here, np.transpose(slopes), reach)
        tried = [(logs + share * move, errors(logs + share * move)) for share in (1, 0.5, 0.25)]
        logs, here = min([(logs, here), *tried], key=lambda each: np.hypot(each[1], _OUTLIER).sum())
    return constants_at(float(f"{value:.3g}") for value in start * np.exp(logs))


def _start_for(config: Deployment) -> tuple[Constants, dict[str, float]]:
    """The values that a fit starts from, and those of them that it is slow to leave."""
    if config.release.number[:2] > (0, 26):
        return _RECENT_START, _RECENT_PULLS
    return _V0_START if config.engine == "v0" else Constants(), _HARDER_PULLS


def _best_move(errors: np.ndarray, slopes: np.ndarray, reach: float) -> np.ndarray:
    options = {"bounds": (-reach, reach), "loss": "soft_l1", "f_scale": _OUTLIER}
    stay = np.zeros(slopes.shape[1])
    return np.asarray(least_squares(lambda move: errors + slopes @ move, stay, **options).x)


def _figures(run: Run) -> np.ndarray:
    """Logarithms, so that a difference is a relative error. NaN where replies have one token."""
    summary = run.summary()
    return np.asarray(np.log([summary[name] or np.nan for name in _WEIGHTS]))
