"""Names for the KV blocks that prompts share. Two blocks have one name if they hold the same."""

from collections.abc import Sequence

from tunelab.specs.load import Load, longest_request
from tunelab.specs.schedule import Planned


class BlockHashes:
    """As in vLLM, a block's name stands for all the tokens up to its end.

    The parts of a mix share nothing with one another.
    """

    def __init__(self, parts: dict[str, Load], block_size: int) -> None:
        self._parts, self._block_size = parts, block_size
        self._next_name = 0
        self._named: dict[tuple[str, int, int], tuple[int, range]] = {}
        self._conversations: dict[int, range] = {}  # the blocks after the prefix
        self.prefixes = {
            name: self._fresh(part.prefix_tokens // block_size) for name, part in parts.items()
        }

    def of(self, part: str, planned: Planned) -> Sequence[int]:
        if not (trace := self._parts[part].trace):
            return self.prefixes[part]
        names: list[int] = []
        before = -1  # stands for the hash ids so far
        for count, hash_id in enumerate(planned.hash_ids, 1):
            if (part, before, hash_id) not in self._named:
                blocks = count * trace.block_tokens // self._block_size - len(names)
                self._named[part, before, hash_id] = len(self._named), self._fresh(blocks)
            before, blocks_of_id = self._named[part, before, hash_id]
            names += blocks_of_id
        return names[: planned.input_tokens // self._block_size]

    def of_turn(self, part: str, conversation: int, tokens: int) -> Sequence[int]:
        """For a turn's first `tokens`. Its reply is among them, as the next turn repeats it."""
        if conversation not in self._conversations:
            blocks = longest_request(self._parts[part]) // self._block_size
            self._conversations[conversation] = self._fresh(blocks)
        prefix, own = self.prefixes[part], self._conversations[conversation]
        return [*prefix, *own[len(prefix) : tokens // self._block_size]]

    def _fresh(self, blocks: int) -> range:
        self._next_name += blocks
        return range(self._next_name - blocks, self._next_name)
