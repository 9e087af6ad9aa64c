"""What one GPU really achieves with a model's weight format."""

from typing import NamedTuple

from tunelab.simulator.constants import Constants
from tunelab.specs.gpus import GpuModel


class ExpertKernels(NamedTuple):
    """Many small matrices do worse than one large one."""

    bandwidth_share: float  # of the peak
    matmul_share: float  # of a large matrix's speed
    serial: bool = False  # reading and arithmetic take turns, in place of overlapping


class Rates(NamedTuple):
    """For each second."""

    bytes: float
    int4_bytes: float
    flops: dict[str | None, float]  # in the weight matrices, by their format
    attention_flops: float
    recurrent_flops: float  # far lower: a prompt's chunks must pass through the state in turn
    expert_bytes: float
    expert_flops_share: float
    serial_experts: bool


def rates_of(gpu: GpuModel, constants: Constants, quantization: str | None) -> Rates:
    """Where a card has no arithmetic for a format, its weights are widened as they are read."""
    bandwidth = gpu.bandwidth_gb_s * 1e9
    bf16 = gpu.bf16_tflops * 1e12 * constants.matmul_share
    fp8 = gpu.fp8_tflops * 1e12 * constants.fp8_matmul_share or bf16
    fp4 = gpu.fp4_tflops * 1e12 * constants.fp4_matmul_share
    int4 = gpu.bf16_tflops * 1e12 * constants.int4_matmul_share
    mxfp4 = fp8 if fp4 else bf16  # its inputs are fp8
    experts = _expert_kernels(gpu, constants, quantization)
    return Rates(
        bytes=bandwidth * constants.bandwidth_share,
        int4_bytes=bandwidth * constants.int4_bandwidth_share,
        flops={None: bf16, "int4": int4, "fp8": fp8, "nvfp4": fp4 or bf16, "mxfp4": mxfp4},
        attention_flops=gpu.bf16_tflops * 1e12 * constants.attention_share,
        recurrent_flops=gpu.bf16_tflops * 1e12 * constants.recurrent_share,
        expert_bytes=bandwidth * experts.bandwidth_share,
        expert_flops_share=experts.matmul_share,
        serial_experts=experts.serial,
    )


def quantises_inputs(quantization: str | None, gpu: GpuModel) -> bool:
    return bool({"fp8": gpu.fp8_tflops, "nvfp4": gpu.fp4_tflops}.get(str(quantization)))


def unpacks_mxfp4(quantization: str | None, gpu: GpuModel) -> bool:
    return quantization == "mxfp4" and not gpu.fp4_tflops


def _expert_kernels(gpu: GpuModel, constants: Constants, quantization: str | None) -> ExpertKernels:
    if quantization == "fp8" and gpu.fp8_tflops:
        share = constants.fp8_expert_matmul_share or constants.quantised_expert_matmul_share
        return ExpertKernels(constants.expert_bandwidth_share, share)
    if quantization in ("mxfp4", "nvfp4") and gpu.fp4_tflops:
        share = constants.quantised_expert_matmul_share
        return ExpertKernels(constants.expert_bandwidth_share, share)
    if quantization == "mxfp4" and constants.mxfp4_bandwidth_share:
        share = constants.mxfp4_matmul_share
        return ExpertKernels(constants.mxfp4_bandwidth_share, share, serial=True)
    if quantization in ("int4", "mxfp4", "nvfp4"):  # unpacked to 16 bits as they are read
        return ExpertKernels(constants.int4_bandwidth_share, constants.expert_matmul_share)
    return ExpertKernels(constants.expert_bandwidth_share, constants.expert_matmul_share)
