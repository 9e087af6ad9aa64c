"""Unrecorded loads that take a new GPU server through its batch sizes and prompt lengths.

It loads a kernel when it first needs one, which holds a step's tokens back until the next step
ends. With mxfp4 weights it compiles them, for seconds. A load's own warm-up is one request.
"""

from tunelab.lab.experiments import Measurement
from tunelab.lab.host import Host
from tunelab.specs.load import Load
from tunelab.specs.server import Server

_LONGEST_STEP = 8192  # tokens: the default budget on a large card
_SHORT = 32  # tokens: a prompt and a reply of this length fit in one block


def rehearsal_for(server: Server) -> list[Load]:
    compiles = server.shape is not None and server.shape.quantization == "mxfp4"
    burst, prompts = (512, 24) if compiles else (256, 8)
    longest = max(1, min(_LONGEST_STEP, server.max_model_len or _LONGEST_STEP) - _SHORT)
    short = (1, min(longest, _SHORT))
    return [
        # Replies of every length make a burst shrink through the batch sizes as it ends.
        Load(short, (1, _SHORT), requests=burst, warmup=0),
        Load((1, longest), 1, requests=prompts, concurrency=2, warmup=0),
    ]


def rehearse(server: Server, host: Host) -> None:
    for load in rehearsal_for(server):
        list(host.measure(Measurement(server, load), progress=False))
