"""The KV cache: a pool of blocks, some of which requests share."""

from collections import OrderedDict
from collections.abc import Hashable

from tunelab.simulator.request import Request


class BlockPool:
    """A released block keeps its contents until its room is needed, oldest first.

    Only blocks that two requests could share are tracked one by one. The rest of a request's
    blocks are a count, and are cached as one entry under the request itself.

    A block here spans the layers that keep every token. Windows and states take their room in the
    same unit, for as long as the request runs.
    """

    def __init__(self, num_blocks: int, block_size: int, *, enable_prefix_caching: bool) -> None:
        self.num_blocks = self.num_free_blocks = num_blocks
        self.block_size, self.enable_prefix_caching = block_size, enable_prefix_caching
        self._ref_count: dict[Hashable, int] = {}
        self._evictable: OrderedDict[Hashable, int] = OrderedDict()  # entry: its blocks
        self._num_evictable = 0

    @property
    def usage(self) -> float:
        """The share that running requests hold. A block that is only cached counts as free."""
        return 1 - self.num_free_blocks / self.num_blocks

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def num_cached_tokens(self, request: Request) -> int:
        """The longest cached opening. The last token is always computed, to sample the next."""
        blocks = 0
        for block_hash in request.block_hashes:
            if block_hash not in self._ref_count and block_hash not in self._evictable:
                break
            blocks += 1
        else:
            blocks += self._evictable.get(request, 0)  # what it left when it was preempted
        return min(blocks, (request.num_tokens - 1) // self.block_size) * self.block_size

    def num_blocks_to_allocate(self, request: Request, tokens: int) -> int:
        """To hold `tokens` in all. A block that another request holds costs nothing."""
        blocks = self.blocks_for(tokens)
        shareable = request.block_hashes[request.num_blocks : blocks]
        held_by_others = sum(map(self._ref_count.__contains__, shareable))
        bounded = 0 if request.num_blocks else request.num_bounded_blocks  # taken at the start
        return blocks - request.num_blocks - held_by_others + bounded

    def allocate_slots(self, request: Request, tokens: int) -> bool:
        """Grow a request's blocks to hold `tokens` in all, if there is room."""
        blocks, shares = self.blocks_for(tokens), request.num_blocks < len(request.block_hashes)
        needed = blocks - request.num_blocks
        if shares or (request.num_bounded_blocks and not request.num_blocks):
            needed = self.num_blocks_to_allocate(request, tokens)
        if needed > self.num_free_blocks:
            return False
        if shares:
            for block_hash in request.block_hashes[request.num_blocks : blocks]:
                self._ref_count[block_hash] = self._ref_count.get(block_hash, 0) + 1
                self._num_evictable -= self._evictable.pop(block_hash, 0)
        if not request.num_blocks:
            self._num_evictable -= self._evictable.pop(request, 0)
        request.num_blocks = blocks
        self.num_free_blocks -= needed
        while (short := self._num_evictable - self.num_free_blocks) > 0:
            self._evict(short)
        return True

    def free(self, request: Request) -> None:
        """From the end backwards, so that openings, which are worth more, are evicted last."""
        shared = request.block_hashes[: request.num_blocks]
        self.num_free_blocks += request.num_blocks - len(shared) + request.num_bounded_blocks
        full_blocks = min(request.num_blocks, request.num_computed_tokens // self.block_size)
        if self.enable_prefix_caching and full_blocks > len(shared):
            self._keep(request, full_blocks - len(shared))
        for place in reversed(range(len(shared))):
            block_hash = shared[place]
            self._ref_count[block_hash] -= 1
            if not self._ref_count[block_hash]:
                del self._ref_count[block_hash]
                self.num_free_blocks += 1
                if place < full_blocks:  # a preempted request may not have filled them all
                    self._keep(block_hash, 1)
        request.num_blocks = 0

    def _keep(self, entry: Hashable, blocks: int) -> None:
        self._evictable[entry] = blocks
        self._num_evictable += blocks

    def _evict(self, at_most: int) -> None:
        oldest = next(iter(self._evictable))
        if self._evictable[oldest] > at_most:
            self._evictable[oldest] -= at_most
            self._num_evictable -= at_most
        else:
            self._num_evictable -= self._evictable.pop(oldest)
