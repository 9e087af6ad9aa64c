"""KV blocks that are held outside an engine's GPUs, and the time that it takes to fetch them.

vLLM reaches both CPU memory and another engine through what it calls a KV connector.
"""

from tunelab import memory
from tunelab.simulator.blocks import BlockPool
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.request import Request
from tunelab.specs.gpus import AMPERE, HOPPER, GpuModel

PCIE_SHARE = 0.66  # of its nominal speed, as recorded on an H100 and assumed for other cards
NETWORK_SHARE = 0.8  # assumed
NETWORK_GB_S = 50  # one 400 Gb/s adapter for each GPU


def host_gb_s(gpu: GpuModel) -> float:
    """From CPU memory to one GPU, over 16 lanes of the PCIe of its generation: 5.0, 4.0 or 3.0."""
    if gpu.capability >= HOPPER:
        return PCIE_SHARE * 64
    return PCIE_SHARE * (32 if gpu.capability >= AMPERE else 16)


def network_gb_s(gpu: GpuModel) -> float:
    """From one engine's GPU to another's, which may be in another machine."""
    return NETWORK_SHARE * min(NETWORK_GB_S, gpu.link_gb_s)


class Connector:
    """Each of an engine's GPUs fetches its own share, for one request after another."""

    waits_for_gpu = False  # whether a fetch begins only when the steps already launched have ended

    def __init__(self, config: Deployment, gb_s: float) -> None:
        self._cache, self._bytes_per_s = config.cache, gb_s * 1e9
        self._busy_until = 0.0

    def num_external_tokens(self, request: Request) -> int:
        """The length of the opening that it could supply."""
        raise NotImplementedError

    def load(self, tokens: int, now: float) -> float:
        """When they will have arrived. The GPU computes other requests meanwhile."""
        seconds = self._cache.request_bytes(tokens) / self._bytes_per_s
        self._busy_until = max(now, self._busy_until) + seconds
        return self._busy_until

    def store(self, request: Request, *, finished: bool = False) -> None:
        """Told of each request when it is admitted, and again when it has finished."""


class FromPrefiller(Connector):
    """Another engine has computed the prompt. Its last token is computed again, to sample."""

    def __init__(self, config: Deployment) -> None:
        super().__init__(config, network_gb_s(config.gpu))

    def num_external_tokens(self, request: Request) -> int:
        """The other engine has let the blocks go by the time that a request is preempted here."""
        return 0 if request.num_preemptions else request.num_tokens - 1


class Offloading(Connector):
    """A second prefix cache, in CPU memory, as vLLM 0.36.0's OffloadingConnector has by default.

    A prompt's blocks are copied there when they are computed, and not when the GPU evicts them. So
    it repeats what the GPU holds, and adds little unless it is the larger. Replies are not copied.
    """

    waits_for_gpu = True

    def __init__(self, config: Deployment) -> None:
        super().__init__(config, host_gb_s(config.gpu))
        server, block_size = config.server, config.cache.block_size
        assert server.kv_offloading_size
        each_gpu = server.kv_offloading_size * memory.GIB / server.tensor_parallel_size
        blocks = int(each_gpu / (block_size * max(1, config.kv_bytes_per_token)))
        self._pool = BlockPool(blocks, block_size, enable_prefix_caching=True)
        self._prompts: dict[Request, Request] = {}  # each open request's stand-in in that pool

    def num_external_tokens(self, request: Request) -> int:
        prompt = self._prompt_of(request)
        if request.num_preemptions and request.num_tokens == prompt.num_tokens:
            return 0  # it was stored on admission, but had not all been computed
        return self._pool.num_cached_tokens(prompt)

    def store(self, request: Request, *, finished: bool = False) -> None:
        """Either use makes its blocks the last to be evicted."""
        pool, prompt = self._pool, self._prompt_of(request)
        blocks = min(prompt.num_tokens // pool.block_size, pool.num_blocks)
        prompt.num_computed_tokens = blocks * pool.block_size
        pool.allocate_slots(prompt, prompt.num_computed_tokens)
        pool.free(prompt)
        if finished:
            del self._prompts[request]

    def _prompt_of(self, request: Request) -> Request:
        if request not in self._prompts:
            tokens = request.num_tokens
            self._prompts[request] = Request(request.index, tokens, tokens, request.block_hashes)
        return self._prompts[request]


def connector_for(config: Deployment, *, only_decodes: bool) -> Connector | None:
    if only_decodes:
        return FromPrefiller(config)
    return Offloading(config) if config.server.kv_offloading_size else None
