"""Records the runs that fit the simulator to the current release, and those that test it.

    python benchmarks/calibration_runs.py

The two sets share no model shape. Afterwards, add the new files to fit.txt and held-out.txt in
data/calibration/GPU, and run `make calibration`.

Of the lessons' recordings, these are fitted too: lesson 06's rank shares, lesson 08's variants,
and lesson 15's long prompts on its latent and hybrid models. No other is fitted.
"""

from tunelab import Load, Server
from tunelab.course import recorder
from tunelab.lab.experiments import Experiment, Measurement, Start
from tunelab.lab.host import local_host
from tunelab.lab.recordings import Recordings
from tunelab.paths import recordings_dir
from tunelab.releases.table import CURRENT
from tunelab.tuner.calibrator import SUITE, SUITE_MODEL_LEN

LLAMA = Server("llama-3.1-8b", max_model_len=SUITE_MODEL_LEN, vllm_version=CURRENT)
LONG = LLAMA.replace(max_model_len=32768, max_num_seqs=256)  # as in lessons 15 and 16
EXPERTS = LONG.replace(moe_routing="uniform_random")
SHORT_EXPERTS = EXPERTS.replace(max_model_len=SUITE_MODEL_LEN)
WITHOUT_FLASHINFER = ("--gdn-prefill-backend", "triton")


def with_drafts(server: Server, drafts: int, acceptance_length: float) -> Server:
    """Drafting and verifying are real. With random weights, the acceptance must be set."""
    config = {
        "method": "eagle",
        "model": f"random-weights/{server.model}-eagle",
        "num_speculative_tokens": drafts,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": acceptance_length,
    }
    return server.replace(speculative_config=config)


FITTED = (
    LLAMA,
    LLAMA.replace(quantization="awq"),
    LLAMA.replace(quantization="fp8"),
    LLAMA.replace(kv_cache_dtype="fp8"),
    LLAMA.replace(model="qwen2.5-1.5b"),
    LLAMA.replace(model="qwen2.5-3b", quantization="awq"),
    EXPERTS.replace(model="qwen3-30b-a3b"),
    EXPERTS.replace(model="qwen3-30b-a3b", quantization="fp8"),
)
FITTED_ON_FEWER_LOADS = (  # on those of the held-out shapes
    EXPERTS.replace(model="deepseek-v2-lite"),
    LONG.replace(model="qwen3.5-27b", extra_args=WITHOUT_FLASHINFER),
)
FITTED_ON_ALL_LOADS = (
    SHORT_EXPERTS.replace(model="deepseek-v2-lite"),
    SHORT_EXPERTS.replace(model="probe-mxfp4"),
)
DRAFTING = with_drafts(LONG, 3, 2.5)  # runs the suite too, but speculation has no constant to fit
DENSE = (
    LLAMA.replace(model="qwen2.5-7b", quantization="fp8", kv_cache_dtype="fp8"),
    LLAMA.replace(model="qwen2.5-7b", quantization="fp8"),
    LLAMA.replace(model="qwen2.5-32b", quantization="awq"),
    LLAMA.replace(model="qwen2.5-14b", quantization="awq"),
    LLAMA.replace(model="qwen2.5-14b"),
    LLAMA.replace(model="qwen2.5-7b", quantization="awq"),
    LLAMA.replace(model="qwen2.5-7b"),
    LLAMA.replace(model="qwen3-8b", quantization="fp8"),
)
OTHER_LAYERS = (
    EXPERTS.replace(model="gpt-oss-20b"),
    LONG.replace(model="gemma-3-27b"),
    EXPERTS.replace(model="glm-4.7-flash"),
    EXPERTS.replace(model="qwen3.5-35b-a3b", extra_args=WITHOUT_FLASHINFER),
)
MORE_OTHER_LAYERS = (  # on a shared card, so their logs do not give the cache's size
    EXPERTS.replace(model="kanana-2-30b-a3b"),
    SHORT_EXPERTS.replace(model="kanana-2-30b-a3b"),  # again, to compare two machines
    SHORT_EXPERTS.replace(model="probe-latent"),
    LONG.replace(model="qwen3.5-9b", extra_args=WITHOUT_FLASHINFER),
)
WITH_DRAFTS = (
    with_drafts(LONG.replace(model="qwen2.5-7b"), 4, 3),
    with_drafts(LONG.replace(model="qwen2.5-14b"), 3, 2.2),
)
HELD_OUT = (*DENSE, *OTHER_LAYERS, *MORE_OTHER_LAYERS, *WITH_DRAFTS)
HELD_OUT_LOADS = (
    Load(512, 64, concurrency=1, requests=3),
    Load(512, 64, concurrency=8),
    Load(400, 64, concurrency=48),
    Load(128, 48, concurrency=160),
    Load(3000, 48, concurrency=6),
    Load((200, 1200), (32, 96), rate=5, requests=24),
)
LAUNCH_LOADS = (  # little for the GPU to do, so the first token waits for the CPU
    Load(8, 8, concurrency=1, requests=8),  # in CUDA graphs
    Load(1100, 8, concurrency=1, requests=8),  # too large for one
)
# Their logs give the cache's size.
WITH_WHOLE_CACHE = (LLAMA, *DENSE[2:5], *FITTED_ON_FEWER_LOADS, *OTHER_LAYERS)


def loads_for(server: Server) -> tuple[Load, ...]:
    if server in FITTED_ON_ALL_LOADS:
        return (*SUITE, *HELD_OUT_LOADS, *LAUNCH_LOADS)
    if server in FITTED and server.moe_routing:
        return (*SUITE, *LAUNCH_LOADS)
    return SUITE if server in (*FITTED, DRAFTING) else HELD_OUT_LOADS


def sweeps(server: Server) -> list[list[Experiment]]:
    log: list[list[Experiment]] = [[Start(server)]] if server in WITH_WHOLE_CACHE else []
    return [*log, [Measurement(server, load) for load in loads_for(server)]]


def main() -> None:
    host = local_host(CURRENT)
    recordings = Recordings(recordings_dir(), host.machine.describe(), host.engine.release.version)
    servers = (*FITTED, *FITTED_ON_FEWER_LOADS, *FITTED_ON_ALL_LOADS, DRAFTING, *HELD_OUT)
    asked = [each for server in servers for each in sweeps(server)]
    work = recorder.missing(asked, recordings)
    recorder.record(work, recordings, host, together=8)
    host.stop()


if __name__ == "__main__":
    main()
