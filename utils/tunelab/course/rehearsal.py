"""Unrecorded loads that take a new GPU server through its batch sizes and prompt lengths.

It loads a kernel when it first needs one, which holds a step's tokens back until the next step
ends. With mxfp4 weights it compiles them, for seconds. A load's own warm-up is one request.
"""

from tunelab.lab.experiments import Measurement
from tunelab.lab.host import Host
from tunelab.specs.load import Load, Mix, bounds
from tunelab.specs.server import Server
from tunelab.specs.trace import Arrival, Trace

_LONGEST_STEP = 8192  # tokens: the default budget on a large card
_SHORT = 32  # tokens: a prompt and a reply of this length fit in one block
_KERNEL_TOKENS = 32  # the router's kernels are compiled for a step's size, rounded up to this
_BRIEF = 4  # tokens of a reply: it is the steps with prompts that differ from load to load


def _compiles(server: Server) -> bool:
    return server.shape is not None and server.shape.quantization == "mxfp4"


def rehearsal_for(server: Server) -> list[Load]:
    longest = max(1, min(_LONGEST_STEP, server.max_model_len or _LONGEST_STEP) - _SHORT)
    short = (1, min(longest, _SHORT))
    # Replies of every length make a burst shrink through the batch sizes as it ends.
    burst = Load(short, (1, _SHORT), requests=256, warmup=0)
    if _compiles(server):
        return [burst.replace(requests=512), _every_kernel(longest)]
    return [burst, Load((1, longest), 1, requests=8, concurrency=2, warmup=0)]


def _every_kernel(longest: int) -> Load:
    """Two prompts for each, as Triton compiles again for a size that divides by 16."""
    sizes = range(_KERNEL_TOKENS, longest + _KERNEL_TOKENS, _KERNEL_TOKENS)
    lengths = sorted({min(length, longest) for size in sizes for length in (size - 1, size)})
    trace = Trace("rehearsal", tuple(Arrival(0, length, 1) for length in lengths))
    return Load._replaying(trace).replace(concurrency=1, warmup=0)


def rehearse(server: Server, host: Host) -> None:
    for load in rehearsal_for(server):
        list(host.measure(Measurement(server, load), progress=False))


def rehearse_load(server: Server, load: Load | Mix, host: Host) -> None:
    """Where kernels compile, a load meets step sizes that no general rehearsal does."""
    if _compiles(server) and isinstance(load, Load) and not load.trace:
        brief = load.replace(output_tokens=min(_BRIEF, *bounds(load.output_tokens)))
        list(host.measure(Measurement(server, brief), progress=False))
