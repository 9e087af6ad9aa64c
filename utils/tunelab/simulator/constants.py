"""The constants that are fitted to a GPU, engine and release."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The values here are where a fit starts. A fit leaves a 0 as it is.

    A 0 marks a constant that only runs of 0.36.0 settle. For a share, a more general one stands in.
    """

    # The GPU's speed.
    bandwidth_share: float = 0.89  # of its peak memory bandwidth
    matmul_share: float = 0.66  # of its peak 16-bit arithmetic, in the weight matrices
    fp8_matmul_share: float = 0.55  # of its peak fp8 arithmetic
    int4_matmul_share: float = 0.66  # of its peak 16-bit arithmetic, with 4-bit weights
    int4_bandwidth_share: float = 0.89  # of its peak bandwidth, while it unpacks them
    attention_share: float = 0.6  # of its peak 16-bit arithmetic, in attention
    # GPU time for each layer.
    kernel_layer_us: float = 50  # for its small kernels, whatever the batch
    fp8_layer_us: float = 20  # and more with fp8 weights, whose inputs must be quantised
    int4_layer_us: float = 30  # or with 4-bit weights, whose kernels are slower to start
    int4_floor_us: float = 0  # the least that its 4-bit matrices take, however small
    int4_serial_share: float = 0  # of their arithmetic, that does not overlap with reading
    request_layer_us: float = 0  # for each request, however short its context
    # CPU time in the engine.
    admission_ms: float = 0  # to take a new request into the batch
    step_ms: float = 2  # to schedule a step and handle its output
    sequence_us: float = 20  # and more for each request in it
    piecewise_layer_us: float = 200  # to launch a layer as CUDA graphs around attention
    eager_layer_us: float = 550  # or kernel by kernel, for a step that only decodes
    prefill_layer_us: float = 850  # or kernel by kernel, for a step with a prompt in it
    # The API process.
    api_request_ms: float = 2  # to read a request
    api_prompt_token_us: float = 2  # and more for each token of its prompt
    api_token_us: float = 100  # to stream one token
    transit_ms: float = 5  # that a request waits between processes, with none of them busy
    # Experts.
    expert_matmul_share: float = 0.5  # of the speed of a large matrix, with all its shuffling
    fp8_expert_matmul_share: float = 0  # the same in fp8
    expert_launch_us: float = 0  # more CPU time to launch a layer of them, outside a CUDA graph
    shared_expert_launch_us: float = 0  # and more for a shared expert beside them
    # mxfp4 experts, on a card that must unpack them. Triton kernels of their own do that.
    mxfp4_bandwidth_share: float = 0  # of the peak
    mxfp4_matmul_share: float = 0  # of the speed of a large 16-bit matrix
    mxfp4_layer_us: float = 0  # more GPU time for each layer, whatever the batch
    mxfp4_launch_us: float = 0  # more CPU time to launch one, outside a CUDA graph
    # Latent attention.
    latent_layer_us: float = 0  # GPU time to narrow a layer's queries and widen its results
    latent_launch_us: float = 0  # more CPU time to launch it, as no graph holds it for a prompt
    # Recurrent layers.
    recurrent_share: float = 0.025  # of the peak 16-bit arithmetic, in the scan
    recurrent_layer_us: float = 0  # GPU time for a layer's convolution, gates and norm
    recurrent_launch_us: float = 0  # more CPU time to launch it, as no graph holds it for a prompt
    recurrent_mixed_us: float = 0  # more if the step also decodes, which takes other kernels
    # These are from benchmarks/published_runs.py --fit. Runs with experts refit the last three.
    all_reduce_factor: float = 0.69  # on the time of an all-reduce that is measured alone
    fp4_matmul_share: float = 0.76  # of the peak fp4 arithmetic
    expert_bandwidth_share: float = 0.99  # of the peak; high, as real routers touch fewer experts
    quantised_expert_matmul_share: float = 0.14  # as expert_matmul_share, in fp8 or fp4
    expert_layer_us: float = 23  # to route, sort and gather a layer's tokens
