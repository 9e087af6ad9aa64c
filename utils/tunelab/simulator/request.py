"""A request as the scheduler sees it."""

from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Request:
    """There is no prefill or decode phase here, only tokens that are known but not yet computed.

    A new request has a whole prompt of them. A decoding one has one: the token it just sampled.
    """

    index: int
    num_tokens: int  # the prompt, and the reply so far
    final_tokens: int  # the prompt, and the whole reply
    block_hashes: Sequence[Hashable] = ()  # of its opening blocks, where others may share them
    num_computed_tokens: int = 0
    num_scheduled_tokens: int = 0  # in the current step
    num_blocks: int = 0
    num_bounded_blocks: int = 0  # more, for its sliding windows and recurrent state
    num_spec_tokens: int = 0  # drafts, which its next step is to verify
    acceptance_credit: float = 0.5  # the part of a token that its average acceptance has left over
    num_preemptions: int = 0
    num_unsent_tokens: float = 0  # that the API process holds back, with a stream_interval
    token_times: "array[float]" = field(default_factory=lambda: array("d"))  # as they are streamed
