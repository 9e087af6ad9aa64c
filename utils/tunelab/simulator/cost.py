"""How long one step takes, from the bytes that it moves and the arithmetic that it does."""

from dataclasses import dataclass, replace

from tunelab.simulator.all_reduce import all_reduce
from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.launches import Launches
from tunelab.simulator.layer_costs import Kernels, Work, layer_costs
from tunelab.simulator.rates import quantises_inputs, rates_of, unpacks_mxfp4
from tunelab.specs.layers import Experts, FeedForward, LatentAttention, Layers, Recurrent
from tunelab.specs.models import ModelShape

_LOGIT_BYTES = 16  # moved for each logit: written in 16 bits, widened to 32, and searched


@dataclass(slots=True)
class StepTime:
    """In seconds. The CPU prepares the step, then launches kernels while the GPU runs them."""

    prepare: float
    launch: float
    gpu: float


class ForwardPass:
    """One GPU's share of a model. Its rates are worked out once, in seconds."""

    def __init__(self, shape: ModelShape, config: Deployment, constants: Constants) -> None:
        gpu, server = config.gpu, config.server
        rates = rates_of(gpu, constants, shape.quantization)
        # Each layer ends in an all-reduce, but a shared expert's is also that of the routed ones.
        layers = 2 * shape.blocks
        ranks, engines = server.tensor_parallel_size, config.engines_sharing_experts
        # Engines that share experts gather their tokens and scatter the sums: one among them all.
        self._exchanges = shape.count(Experts) if engines > 1 else 0
        self._all_reduces = layers - self._exchanges if ranks > 1 else 0
        self._all_reduce, self._exchange = all_reduce(gpu, ranks), all_reduce(gpu, ranks * engines)
        self._all_reduce_factor = constants.all_reduce_factor
        self._message_bytes = 2 * shape.hidden_size  # for each token

        each_block, kernels = constants.kernel_layer_us, Kernels()
        if quantises_inputs(shape.quantization, gpu):
            each_block += constants.fp8_layer_us
        elif shape.quantization == "int4":
            each_block += constants.int4_layer_us
            floor = shape.blocks * constants.int4_floor_us / 1e6
            kernels = Kernels(floor, constants.int4_serial_share)
        favoured = server.moe_routing if isinstance(server.moe_routing, int | float) else 1
        self._layers = layer_costs(shape.layers, rates, kernels, server.kv_cache_dtype, favoured)
        self._request = shape.blocks * constants.request_layer_us / 1e6
        routing = shape.count(Experts) * constants.expert_layer_us
        if unpacks_mxfp4(shape.quantization, gpu):
            routing += shape.count(Experts) * constants.mxfp4_layer_us
        narrowing = shape.count(LatentAttention) * constants.latent_layer_us
        gating = shape.count(Recurrent) * constants.recurrent_layer_us
        self._fixed = (shape.blocks * each_block + routing + narrowing + gating) / 1e6
        self._move_token = sum(map(_moved_bytes, shape.layers)) / rates.bytes
        routed = (group for group in shape.layers if isinstance(group, Experts))
        self._move_other_token = sum(map(_moved_bytes, routed)) / rates.bytes
        head = shape.vocab_size * shape.hidden_size
        self._read_head = 2 * head / rates.bytes
        self._sample = 2 * head / rates.flops[None] + shape.vocab_size * _LOGIT_BYTES / rates.bytes

    def seconds(self, work: Work) -> float:
        total = self._fixed + work.requests * self._request + work.tokens * self._move_token
        for layer in self._layers:
            total += layer.seconds(work)
        if self._exchanges:
            exchanged = (work.tokens + work.other_tokens) * self._message_bytes
            total += self._exchanges * self._exchange.seconds(exchanged) * self._all_reduce_factor
            total += work.other_tokens * self._move_other_token
        if self._all_reduces:
            one_all_reduce = self._all_reduce.seconds(work.tokens * self._message_bytes)
            total += self._all_reduces * one_all_reduce * self._all_reduce_factor
        return total + self._read_head + (work.requests + work.drafts) * self._sample


def _moved_bytes(group: Layers) -> float:
    """Norms, residuals and the activation function each pass over a token's 16-bit vectors."""
    beside_another = isinstance(group, FeedForward) and group.shared
    values: float = 0 if beside_another else 5 * group.hidden_size
    if isinstance(group, FeedForward):
        values += 3 * group.width
    if isinstance(group, Experts):  # each of a token's experts reads it, and writes its own result
        values += group.per_token * 3 * (group.width + group.hidden_size) / group.expert_ranks
    return 2 * group.count * values


class CostModel:
    def __init__(self, config: Deployment, constants: Constants) -> None:
        self._config = config
        self._prepare_step = constants.step_ms / 1e3
        self._prepare_request = constants.sequence_us / 1e6
        self._admit = constants.admission_ms / 1e3
        self._model = ForwardPass(config.shape, config, constants)
        self._draft = config.draft_shape and ForwardPass(config.draft_shape, config, constants)
        self._launches = Launches(config, constants)

    def step(self, work: Work) -> StepTime:
        gpu = self._model.seconds(work)
        if self._draft:
            gpu += self._drafting(self._draft, work)
        prepare = self._prepare_step + work.requests * self._prepare_request
        prepare += work.new_requests * self._admit
        return StepTime(prepare, self._launches.seconds(work), gpu)

    def _drafting(self, draft: ForwardPass, work: Work) -> float:
        """One pass over the step's tokens makes the first draft. Each other takes one more."""
        context, window = work.context_tokens, work.window_tokens
        one_more = Work(work.requests, work.requests, context, context, 0, 0, window, window)
        one_more.other_tokens = work.other_tokens * work.requests // work.tokens
        further = self._config.num_speculative_tokens - 1
        return draft.seconds(replace(work, drafts=0)) + further * draft.seconds(one_more)
