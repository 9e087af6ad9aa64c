"""Everything that differs between vLLM releases. Sources are in docs/engines.md."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from tunelab.errors import SettingsError
from tunelab.specs.hardware import Gpu

COURSE_VERSION = "0.9.2"  # the last release that runs both engines on a GPU and on a CPU

FIRST_V1 = (0, 7, 0)
V0_REMOVED = {"gpu": (0, 11, 0), "cpu": (0, 10, 0)}
ENGINE_VARIABLE_REMOVED = (0, 11, 1)
V1_CHUNKING_OPTIONAL = (0, 11, 1)
REQUEST_LOG_OPT_IN = (0, 10, 1)
NEW_TRANSFORMERS_WORKS = (0, 10, 0)

# flag: (first release without it, what to do instead)
REMOVED_FLAGS = {
    "--num-scheduler-steps": ((0, 10, 1), "It was a V0 feature; leave it out."),
    "--preemption-mode": ((0, 11, 0), "V1 always recomputes; leave it out."),
    "--guided-decoding-backend": ((0, 12, 0), "Use --structured-outputs-config."),
    "--disable-log-requests": ((0, 17, 0), "Request logs are off by default; leave it out."),
    "--swap-space": ((0, 18, 0), "V1 never swaps; leave it out."),
}

# With one of these, 0.8.0 to 0.9.2 fall back to V0, or refuse to start if V1 was asked for.
V0_ONLY_FLAGS = (
    "--num-scheduler-steps",
    "--preemption-mode",
    "--scheduler-delay-factor",
    "--disable-async-output-proc",
    "--max-num-partial-prefills",
    "--enable-prompt-embeds",
    "--otlp-traces-endpoint",
)

# our column: its Prometheus names, newest first
METRICS = {
    "running": ("vllm:num_requests_running",),
    "waiting": ("vllm:num_requests_waiting",),
    "kv_cache_usage": ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
    "preemptions": ("vllm:num_preemptions_total",),
    "prompt_tokens": ("vllm:prompt_tokens_total",),
    "generation_tokens": ("vllm:generation_tokens_total",),
    "prefix_cache_queries": (
        "vllm:prefix_cache_queries_total",
        "vllm:gpu_prefix_cache_queries_total",
    ),
    "prefix_cache_hits": ("vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"),
}


@dataclass(frozen=True)
class Traits:
    """How a release schedules and runs a step, as far as the simulator cares."""

    gpu_memory_utilization: float
    sampler_bytes: float  # of working memory for each logit, from the H100's start-up logs
    async_scheduling: bool  # the next step is prepared while this one runs
    full_cudagraphs: bool  # V1 replays a decode step as one graph, attention included
    scheduler_reserve_full_isl: bool  # a prompt is admitted only if all of it would fit
    v1_needs_new_gpus: bool  # Ampere at all, and Hopper for an fp8 KV cache
    max_seq_len_to_capture: int = 8192  # V0 uses no graph past this context length


_WITH_V0 = Traits(  # as read in 0.9.2
    gpu_memory_utilization=0.90,
    sampler_bytes=38.7,
    async_scheduling=False,
    full_cudagraphs=False,
    scheduler_reserve_full_isl=False,
    v1_needs_new_gpus=True,
)
_RECENT = Traits(  # as read in 0.26.0
    gpu_memory_utilization=0.92,
    sampler_bytes=9.4,
    async_scheduling=True,
    full_cudagraphs=True,
    scheduler_reserve_full_isl=True,
    v1_needs_new_gpus=False,
)


@dataclass(frozen=True)
class Release:
    """One vLLM version on one kind of device, "gpu" or "cpu"."""

    version: str
    device: str = "gpu"

    @property
    def number(self) -> tuple[int, ...]:
        try:
            parsed = Version(self.version)
        except (InvalidVersion, TypeError):
            message = f"{self.version!r} is not a vLLM version; write it like {COURSE_VERSION}."
            raise SettingsError(message) from None
        return (parsed.major, parsed.minor, parsed.micro)

    @property
    def has_v0(self) -> bool:
        return self.number < V0_REMOVED[self.device]

    @property
    def reads_engine_variable(self) -> bool:
        return self.number < ENGINE_VARIABLE_REMOVED

    @property
    def quiet_flags(self) -> list[str]:
        """Older servers print every prompt, which costs the API process time under load."""
        return ["--disable-log-requests"] if self.number < REQUEST_LOG_OPT_IN else []

    @property
    def requirements(self) -> list[str]:
        """Older releases register a config name that transformers 4.54 took for itself."""
        cap = ["transformers<4.54"] if self.number < NEW_TRANSFORMERS_WORKS else []
        return [f"vllm=={self.version}", *cap]

    def default_max_num_seqs(self, engine: str, gpu: Gpu | None) -> int | None:
        """None for a release whose default we have not read."""
        if self.number != Release(COURSE_VERSION).number:
            return None
        if gpu is None:
            return 256 if engine == "v0" else 32
        return self.default_limits(engine, gpu.name, gpu.memory_gib)[0]

    def default_limits(self, engine: str, gpu_name: str, memory_gib: float) -> tuple[int, int]:
        """max_num_seqs, and max_num_batched_tokens with chunking, in 0.9.2 and 0.26.0 alike."""
        large = engine != "v0" and memory_gib >= 70 and "a100" not in gpu_name.lower()
        return (1024, 8192) if large else (256, 2048)

    @property
    def traits(self) -> Traits:
        """Those of the nearer of the two releases that we have read."""
        return _WITH_V0 if self.has_v0 else _RECENT

    def check(self, engine: str, flags: Iterable[str]) -> None:
        """Refuse an engine or a flag that this release lacks or would silently ignore."""
        name, number = f"vLLM {self.version}", self.number
        if engine == "v0" and not self.has_v0:
            raise SettingsError(
                f"{name} has no V0 engine: V0 was removed in 0.11 (on the CPU, after 0.9.2), and "
                'VLLM_USE_V1=0 does not bring it back. Use engine="v1", or '
                f"`tunelab engine install {COURSE_VERSION}`."
            )
        if engine == "v1" and number < FIRST_V1:
            raise SettingsError(f'{name} has no V1 engine; it arrived in 0.7.0. Use engine="v0".')
        for flag in flags:
            if flag in REMOVED_FLAGS and number >= REMOVED_FLAGS[flag][0]:
                raise SettingsError(f"{name} has no {flag}. {REMOVED_FLAGS[flag][1]}")
            if engine != "v1":
                continue
            if flag in V0_ONLY_FLAGS and number <= Release(COURSE_VERSION).number:
                raise SettingsError(
                    f'V1 in {name} does not support {flag}. Leave it out, or use engine="v0".'
                )
            if flag == "--no-enable-chunked-prefill" and number < V1_CHUNKING_OPTIONAL:
                raise SettingsError(
                    f"V1 in {name} ignores {flag} and chunks anyway. For no chunking use "
                    'engine="v0"; for large chunks raise max_num_batched_tokens.'
                )
