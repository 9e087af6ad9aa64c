"""The places from which sliding windows and recurrent states can resume a cached prefix.

This is vLLM's sparse retention: `reachable_block_mask` in v1/core/single_type_kv_cache_manager.py.
"""

from collections.abc import Hashable
from math import ceil

from tunelab.simulator.cache_layout import CacheLayout
from tunelab.simulator.request import Request


class Checkpoints:
    """They are saved at the end of a prompt, and where it stops matching an earlier one.

    So a shared prefix first hits on its third use, and a conversation computes each reply again.
    Here they take no room, and last as long as the full layers' blocks.
    """

    def __init__(self, cache: CacheLayout) -> None:
        self._block_size = cache.block_size
        self._has_full_layers = cache.token_bytes > 0
        # A checkpoint is the blocks of one window. A state takes one block.
        windows = [ceil((window - 1) / cache.block_size) for window, _ in cache.windows]
        self._length = max([1, *windows])
        self._saved: set[Hashable] = set()

    def num_resumable_tokens(self, request: Request, matched: int) -> int:
        """Of the `matched` tokens that the full layers hold, those up to the last checkpoint."""
        resumable = in_a_row = 0
        for blocks, block_hash in enumerate(request.block_hashes[: matched // self._block_size], 1):
            in_a_row = in_a_row + 1 if block_hash in self._saved else 0
            if in_a_row >= min(blocks, self._length):
                resumable = blocks
        return resumable * self._block_size

    def save(self, request: Request, matched: int) -> None:
        """When a request is first admitted."""
        hashes, prompt = request.block_hashes, request.num_tokens
        self._saved.difference_update(hashes[matched // self._block_size :])  # they were evicted
        places = [prompt, prompt - 1]  # for a next turn, and for the same prompt again
        if self._has_full_layers:  # only they can show how far an earlier prompt matched
            places.append(matched)
        for tokens in places:
            end = tokens // self._block_size
            self._saved.update(hashes[max(0, end - self._length) : end])
