"""Fitted constants on disk, and which of them answer for a server."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from tunelab import memory
from tunelab.errors import FileError, SettingsError
from tunelab.releases.release import Release
from tunelab.results.files import FORMAT_VERSION, check_format, replacing
from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.known_error import errors_of_like_runs, gpu_folders
from tunelab.specs.gpu_files import read_gpu
from tunelab.specs.gpus import GpuModel, built_in_gpus, find_gpu
from tunelab.specs.layers import Attention, Experts, LatentAttention, Layers, Recurrent
from tunelab.specs.server import tokens_in_chunk
from tunelab.specs.values import one_of, positive, user_path

_KINDS = {Experts: "experts", LatentAttention: "latent attention", Recurrent: "recurrent layers"}


@dataclass(frozen=True)
class Calibration:
    gpu: GpuModel
    vllm_version: str
    engine: str
    constants: Constants
    covers: tuple[str, ...]  # the `features` of the servers that it was fitted on

    def vouches_for(self, feature: str, config: Deployment) -> bool:
        """Ours vouch for a kind of layer or of drafts once held-out runs have given its error."""
        if feature in kinds(config) and self in shipped():
            return bool(self.errors_for(config))
        return feature in self.covers

    def errors_for(self, config: Deployment) -> dict[str, list[float]]:
        """For a calibration that we ship: on its held-out runs of servers like this one."""
        return errors_of_like_runs(self.gpu.name, self.vllm_version, self.engine, kinds(config))

    def save(self, folder: Path) -> Path:
        path = folder / f"constants-{self.vllm_version}-{self.engine}.json"
        used = {name: value for name, value in asdict(self.constants).items() if value}
        saved = {"format": FORMAT_VERSION, **asdict(self), "constants": used}
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(saved, indent=1) + "\n", encoding="utf-8")
        return path


def features(config: Deployment) -> list[str]:
    """What changes a step's cost in a way that only a measurement can confirm."""
    kv_bits = 8 * memory.bytes_per_value(config.server.kv_cache_dtype)
    stored = config.quantization
    return [
        f"the {config.gpu.name}",
        f"vLLM {config.release.version}",
        f"tensor_parallel_size={config.server.tensor_parallel_size}",
        f"{stored or '16-bit'} weights",
        "an fp8 KV cache" if kv_bits == 8 else "a 16-bit KV cache",
        *(["eager mode"] if config.server.enforce_eager else []),
        *(["prefix caching"] if config.enable_prefix_caching else []),
        *([f"{stored} experts"] if config.model.has_experts and stored else []),
        *kinds(config),
        *_departures(config),
    ]


def kinds(config: Deployment) -> tuple[str, ...]:
    """What sets it apart from a plain dense model. The error is measured for each of these."""
    drafts = [f"speculative decoding by {config.speculation.method}"] if config.speculation else []
    return (*drafts, *dict.fromkeys(filter(None, map(_kind, config.model.layers))))


def _kind(group: Layers) -> str | None:
    """None for the layers of a plain dense model."""
    if isinstance(group, Attention):
        return "sliding windows" if group.window else None
    return _KINDS.get(type(group))


def _departures(config: Deployment) -> Iterator[str]:
    """Ways of running a step that are not this release's own."""
    traits = config.traits
    if config.async_scheduling != traits.async_scheduling:
        yield f"async_scheduling={config.async_scheduling}"
    if config.cudagraph_mode != traits.cudagraph_mode and not config.server.enforce_eager:
        yield f"cudagraph_mode={config.cudagraph_mode}"
    if config.server.max_cudagraph_capture_size:
        yield "a given max_cudagraph_capture_size"
    if tokens_in_chunk(config.server) > 1:
        yield "a stream_interval above 1"


def card_for(gpu: str) -> GpuModel:
    """`gpu` is a built-in name, a TOML file, or a folder from `tunelab calibrate`."""
    if own := _own_calibrations(gpu):
        return own[0].gpu
    if card := find_gpu(gpu):
        return card
    if gpu.lower().endswith(".toml"):
        return read_gpu(user_path(gpu))
    raise SettingsError(
        f"No GPU is called {gpu!r}. Try {', '.join(built_in_gpus())}, a .toml file that describes "
        "yours (see docs/gpus.md), or the folder that `tunelab calibrate` wrote for it."
    )


def find_calibration(gpu: str, engine: str, release: Release) -> tuple[GpuModel, Calibration]:
    """`gpu` is as for `card_for`. Our calibrations fill in where it has none."""
    card, own = card_for(gpu), _own_calibrations(gpu)

    def nearness(each: Calibration) -> tuple[bool, bool, int, bool]:
        fitted = Release(each.vllm_version)
        same_era = fitted.has_v0 == release.has_v0  # V1 was much reworked once V0 had gone
        distance = abs(fitted.number[1] - release.number[1])
        return same_era, each in own, -distance, each.gpu.name == card.name

    found = max((each for each in (*own, *shipped()) if each.engine == engine), key=nearness)
    return found.gpu if found in own else card, found  # its shares are of the peaks that it stores


@cache
def shipped() -> list[Calibration]:
    return [each for folder in gpu_folders() for each in _read_folder(folder)]


def _own_calibrations(gpu: str) -> list[Calibration]:
    try:
        return _read_folder(user_path(gpu)) if gpu else []
    except OSError as error:
        raise FileError(f"Cannot read {gpu}: {error.strerror}.") from None


def _read_folder(folder: Path) -> list[Calibration]:
    found = [_read(path) for path in sorted(folder.glob("constants-*.json"))]
    if len(names := {each.gpu.name for each in found}) > 1:
        raise FileError(f"{folder} mixes GPUs: {', '.join(sorted(names))}. Keep a folder for each.")
    return found


def _read(path: Path) -> Calibration:
    try:
        saved = json.loads(path.read_bytes())
        check_format(path, saved["format"])
        constants = {name: positive(name, value) for name, value in saved["constants"].items()}
        if "all_reduce_us" in constants:  # an earlier constant, whose fit started from 12
            constants["all_reduce_factor"] = constants.pop("all_reduce_us") / 12
        for name in ("memory_gib", "bandwidth_gb_s", "bf16_tflops", "link_gb_s", "capability"):
            positive(name, saved["gpu"][name])
        one_of("engine", saved["engine"], ("v0", "v1"))
        Release(saved["vllm_version"]).check(saved["engine"], ())
        return Calibration(
            GpuModel(**saved["gpu"]),
            saved["vllm_version"],
            saved["engine"],
            Constants(**constants),
            tuple(saved["covers"]),
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FileError(f"{path} is not a calibration, or is damaged: {error}") from None
