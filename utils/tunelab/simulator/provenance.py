"""What a simulated run says of its origin. It needs no pandas, so it runs in a browser."""

from tunelab import memory
from tunelab.results.provenance import Provenance, Settings
from tunelab.simulator.deployment import Deployment
from tunelab.specs.hardware import several
from tunelab.specs.server import described, gpu_count


def provenance_of(config: Deployment, accuracy: str | None) -> Provenance:
    server = config.server
    return Provenance(
        origin="simulated",
        model=described(server, config.model.name, config.quantization),
        hardware=several(gpu_count(server), config.gpu.name),
        command=server.command(config.release.version),
        settings=_settings(config),
        accuracy=accuracy,
    )


def _settings(config: Deployment) -> Settings:
    return Settings(
        engine=config.engine,
        vllm_version=config.release.version,
        dtype=config.server.dtype,
        max_model_len=config.max_model_len,
        tensor_parallel_size=config.server.tensor_parallel_size,
        quantization=config.quantization,
        kv_cache_dtype=config.server.kv_cache_dtype or "auto",
        enforce_eager=config.server.enforce_eager,
        enable_prefix_caching=config.enable_prefix_caching,
        enable_chunked_prefill=config.enable_chunked_prefill,
        max_num_batched_tokens=config.max_num_batched_tokens,
        weights_gib=round(config.weight_bytes / memory.GIB, 2),
        kv_cache_gib=round(config.cache_bytes / memory.GIB, 2),
        kv_cache_tokens=config.kv_cache_tokens,
    )
