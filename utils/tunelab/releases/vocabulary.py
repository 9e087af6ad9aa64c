"""The flags of `vllm serve` that we know by name, in any release. All others are not modelled."""


def _flags(names: str) -> tuple[str, ...]:
    return tuple(f"--{name}" for name in names.split())


# Each of these is the field of `Server` with that name.
SIZES = _flags(
    """tensor-parallel-size max-model-len max-num-seqs max-num-batched-tokens block-size
    num-gpu-blocks-override kv-cache-memory-bytes long-prefill-token-threshold optimization-level
    data-parallel-size max-cudagraph-capture-size stream-interval"""
)
ON_OR_OFF = _flags(
    """enable-chunked-prefill enable-prefix-caching async-scheduling enforce-eager
    enable-expert-parallel"""
)
CHOICES = _flags("dtype quantization kv-cache-dtype load-format")
DECIMALS = {  # each with what it takes
    "--gpu-memory-utilization": "a share such as 0.9",
    "--kv-offloading-size": "a number of GiB such as 64",
}
MODELLED = (*SIZES, *ON_OR_OFF, *CHOICES, *DECIMALS, "--speculative-config")

OVERRIDES = _flags("hf-overrides rope-scaling")  # of the model's config

KEYS = _flags("api-key hf-token")
# Where a server listens, and under what name, is for whoever starts it to say.
ADDRESS = _flags(
    """host port uds root-path served-model-name ssl-keyfile ssl-certfile ssl-ca-certs
    ssl-cert-reqs ssl-ciphers enable-ssl-refresh"""
)
# These change neither a step nor the cache.
HARMLESS = _flags(
    """seed trust-remote-code revision code-revision tokenizer tokenizer-revision tokenizer-mode
    download-dir config-format ignore-patterns use-tqdm-on-load safetensors-load-strategy
    max-parallel-loading-workers model-loader-extra-config shutdown-timeout swap-space
    chat-template chat-template-content-format default-chat-template-kwargs response-role
    generation-config override-generation-config max-logprobs
    enable-auto-tool-choice tool-call-parser tool-parser-plugin exclude-tools-when-tool-choice-none
    enable-reasoning reasoning-parser reasoning-parser-plugin
    allow-credentials allowed-origins allowed-methods allowed-headers allowed-local-media-path
    allowed-media-domains disable-fastapi-docs enable-offline-docs enable-request-id-headers
    enable-prompt-tokens-details enable-force-include-usage enable-server-load-tracking
    enable-tokenizer-info-endpoint enable-scale-out return-tokens-as-token-ids use-v2-block-manager
    disable-log-requests enable-log-requests enable-log-outputs disable-log-stats max-log-len
    log-level log-config-file log-error-stack uvicorn-log-level disable-uvicorn-access-log
    disable-access-log-for-endpoints show-hidden-metrics-for-version"""
)
# Not modelled, except at these values, which leave the server as it was. False is off.
NEUTRAL: dict[str, tuple[str | bool, ...]] = {
    "--pipeline-parallel-size": ("1",),
    "--kv-offloading-backend": ("native",),
    "--decode-context-parallel-size": ("1",),
    "--prefill-context-parallel-size": ("1",),
    "--nnodes": ("1",),
    "--node-rank": ("0",),
    "--api-server-count": ("1",),
    "--num-scheduler-steps": ("1",),
    "--max-num-partial-prefills": ("1",),
    "--cpu-offload-gb": ("0", "0.0"),
    "--scheduling-policy": ("fcfs",),
    "--preemption-mode": ("recompute",),
    "--distributed-executor-backend": ("mp", "uni"),
    "--device": ("auto", "cuda"),
    "--task": ("auto", "generate"),
    "--runner": ("auto", "generate"),
    "--model-impl": ("auto",),
    "--enable-lora": (False,),
    "--enable-sleep-mode": (False,),
    "--disable-custom-all-reduce": (False,),
    "--disable-sliding-window": (False,),
}

# A flag takes one value, unless it is listed here, or its name begins with enable, disable or no.
SWITCHES = _flags(
    """async-scheduling enforce-eager trust-remote-code allow-credentials use-tqdm-on-load
    use-v2-block-manager return-tokens-as-token-ids exclude-tools-when-tool-choice-none headless
    log-error-stack calculate-kv-scales skip-tokenizer-init fully-sharded-loras
    language-model-only scheduler-reserve-full-isl numa-bind grpc skip-mm-profiling
    kv-cache-metrics cudagraph-metrics trust-request-chat-template multi-step-stream-outputs
    long-prefill-token-threshold-adaptive"""
)
LISTS = _flags(
    """api-key served-model-name allowed-media-domains ignore-patterns lora-modules
    lora-target-modules prompt-adapters long-lora-scaling-factors cuda-graph-sizes
    cudagraph-capture-sizes collect-detailed-traces cpu-offload-params offload-params
    kv-cache-dtype-skip-layers logits-processors masked-token-ids numa-bind-cpus numa-bind-nodes
    sleep-preserve-parameter-names disable-access-log-for-endpoints
    disable-logprobs-during-spec-decoding"""
)

ALIASES = {
    "-tp": "--tensor-parallel-size",
    "-q": "--quantization",
    "-O": "--optimization-level",
    "-cc": "--compilation-config",
    "-ac": "--attention-config",
    "-sc": "--speculative-config",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-dpl": "--data-parallel-size-local",
    "-dcp": "--decode-context-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-asc": "--api-server-count",
    "-n": "--nnodes",
    "-r": "--node-rank",
    "--device-memory-utilization": "--gpu-memory-utilization",
}
KNOWN = frozenset(
    (
        *(*MODELLED, *KEYS, *ADDRESS, *HARMLESS, *NEUTRAL, *SWITCHES, *LISTS, *ALIASES.values()),
        *_flags("model config performance-mode"),
    )
)
