"""What one GPU really achieves with a model's weight format."""

from typing import NamedTuple

from tunelab.simulator.constants import Constants
from tunelab.specs.gpus import GpuModel


class ExpertRates(NamedTuple):
    """Many small matrices do worse than one large one."""

    bytes: float  # each second
    matmul_share: float  # of a large matrix's speed
    serial: bool = False  # reading and arithmetic take turns, in place of overlapping


class Rates(NamedTuple):
    """For each second."""

    bytes: float
    int4_bytes: float
    flops: dict[str | None, float]  # in the weight matrices, by their format
    attention_flops: float
    recurrent_flops: float  # far lower: a prompt's chunks must pass through the state in turn
    experts: ExpertRates


def rates_of(gpu: GpuModel, constants: Constants, quantization: str | None) -> Rates:
    """Where a card has no arithmetic for a format, its weights are widened as they are read."""
    bandwidth = gpu.bandwidth_gb_s * 1e9
    bf16 = gpu.bf16_tflops * 1e12 * constants.matmul_share
    fp8 = gpu.fp8_tflops * 1e12 * constants.fp8_matmul_share or bf16
    fp4 = gpu.fp4_tflops * 1e12 * constants.fp4_matmul_share
    int4 = gpu.bf16_tflops * 1e12 * constants.int4_matmul_share
    mxfp4 = fp8 if fp4 else bf16  # its inputs are fp8
    return Rates(
        bytes=bandwidth * constants.bandwidth_share,
        int4_bytes=bandwidth * constants.int4_bandwidth_share,
        flops={None: bf16, "int4": int4, "fp8": fp8, "nvfp4": fp4 or bf16, "mxfp4": mxfp4},
        attention_flops=gpu.bf16_tflops * 1e12 * constants.attention_share,
        recurrent_flops=gpu.bf16_tflops * 1e12 * constants.recurrent_share,
        experts=_expert_rates(gpu, constants, quantization),
    )


def quantises_inputs(quantization: str | None, gpu: GpuModel) -> bool:
    return bool({"fp8": gpu.fp8_tflops, "nvfp4": gpu.fp4_tflops}.get(str(quantization)))


def unpacks_mxfp4(quantization: str | None, gpu: GpuModel) -> bool:
    return quantization == "mxfp4" and not gpu.fp4_tflops


def _expert_rates(gpu: GpuModel, constants: Constants, quantization: str | None) -> ExpertRates:
    bandwidth = gpu.bandwidth_gb_s * 1e9
    reading = bandwidth * constants.expert_bandwidth_share
    if quantization == "fp8" and gpu.fp8_tflops:
        share = constants.fp8_expert_matmul_share or constants.quantised_expert_matmul_share
        return ExpertRates(reading, share)
    if quantization in ("mxfp4", "nvfp4") and gpu.fp4_tflops:
        return ExpertRates(reading, constants.quantised_expert_matmul_share)
    if unpacks_mxfp4(quantization, gpu) and constants.mxfp4_bandwidth_share:
        reading = bandwidth * constants.mxfp4_bandwidth_share
        return ExpertRates(reading, constants.mxfp4_matmul_share, serial=True)
    if quantization in ("int4", "mxfp4", "nvfp4"):  # unpacked to 16 bits as they are read
        reading = bandwidth * constants.int4_bandwidth_share
    return ExpertRates(reading, constants.expert_matmul_share)
