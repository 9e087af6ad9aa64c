"""How long the CPU takes to launch a step's kernels, in seconds."""

from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.layer_costs import Work
from tunelab.simulator.rates import unpacks_mxfp4
from tunelab.specs.layers import Experts, LatentAttention, Recurrent

_V0_LONGEST_CAPTURED = 8192  # tokens of context, past which V0 uses no CUDA graph


class Launches:
    def __init__(self, config: Deployment, constants: Constants) -> None:
        self._config, shape = config, config.shape
        each_routed = constants.expert_launch_us
        if unpacks_mxfp4(shape.quantization, config.gpu):
            each_routed += constants.mxfp4_launch_us
        experts = shape.count(Experts) * each_routed
        experts += shape.shared_expert_layers * constants.shared_expert_launch_us
        # Graphs in pieces hold the experts, but not these.
        mixers = shape.count(LatentAttention) * constants.latent_launch_us
        mixers += shape.count(Recurrent) * constants.recurrent_launch_us

        self._eager = (shape.blocks * constants.eager_layer_us + experts) / 1e6
        self._prefill = (shape.blocks * constants.prefill_layer_us + experts + mixers) / 1e6
        self._piecewise = (shape.blocks * constants.piecewise_layer_us + mixers) / 1e6
        self._mixed = shape.count(Recurrent) * constants.recurrent_mixed_us / 1e6
        self._whole_decodes = config.cudagraph_mode.startswith("FULL")
        self._in_pieces = config.cudagraph_mode.endswith("PIECEWISE")

    def seconds(self, work: Work) -> float:
        """A whole step in one CUDA graph costs next to nothing to launch."""
        config, decoding = self._config, work.tokens == work.requests + work.drafts
        mixed = self._mixed if 0 < work.prompt_pairs < work.attention_pairs else 0
        graphless = self._eager if decoding else self._prefill + mixed
        if work.tokens > config.max_cudagraph_tokens:
            return graphless
        if config.engine == "v0":  # graphs for decoding only, and only up to a context length
            short = work.attention_pairs <= work.requests * _V0_LONGEST_CAPTURED
            return 0 if decoding and short else graphless
        if config.cudagraph_mode == "FULL" or (decoding and self._whole_decodes):
            return 0
        return self._piecewise + mixed if self._in_pieces else graphless
