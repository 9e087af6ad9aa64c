"""Seeded random numbers, the same as those of NumPy's `default_rng(seed).spawn(n)`.

Every recording's lengths and arrivals were drawn from those streams, and the simulator must draw
the same ones where there is no NumPy. The generator is O'Neill's PCG64, seeded by her seed_seq.
"""

from collections.abc import Callable, Iterator
from itertools import islice, permutations

_32_BITS, _64_BITS, _128_BITS = 2**32 - 1, 2**64 - 1, 2**128 - 1
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_POOL = 4  # words of 32 bits, into which a seed is mixed


def whole_numbers(seed: int, stream: int, lowest: int, highest: int, count: int) -> list[int]:
    """Evenly, with both ends included, by Lemire's method. The range must fit 32 bits."""
    if lowest == highest:
        return [lowest] * count
    size = highest - lowest + 1
    uneven = 2**32 % size  # products below this would favour some numbers
    halves = (half for bits in _pcg64(seed, stream) for half in (bits & _32_BITS, bits >> 32))
    products = (half * size for half in halves)
    fair = (lowest + (each >> 32) for each in products if each & _32_BITS >= uneven)
    return list(islice(fair, count))


def fractions(seed: int, stream: int, count: int) -> list[float]:
    """Evenly, from 0 up to 1."""
    return [(bits >> 11) / 2**53 for bits in islice(_pcg64(seed, stream), count)]


def _pcg64(seed: int, stream: int) -> Iterator[int]:
    words = _mixed(seed, stream)
    a, b, c, d = (low | high << 32 for low, high in zip(words[::2], words[1::2], strict=True))
    increment = (c << 64 | d) << 1 | 1
    state = (increment + (a << 64 | b)) * _MULTIPLIER + increment
    while True:
        state = (state * _MULTIPLIER + increment) & _128_BITS
        folded, turn = (state >> 64 ^ state) & _64_BITS, state >> 122
        yield (folded >> turn | folded << (64 - turn)) & _64_BITS


def _mixed(seed: int, stream: int) -> list[int]:
    """Eight words, each of which depends on every bit of the seed and the stream's number."""
    shifts = range(0, max(32 * _POOL, seed.bit_length()), 32)
    words = [*(seed >> shift & _32_BITS for shift in shifts), stream]
    hash_in, hash_out = _hasher(0x43B0D7E5, 0x931E8875), _hasher(0x8B51F9DD, 0x58F38DED)
    pool = [hash_in(word) for word in words[:_POOL]]

    def stir(place: int, word: int) -> None:
        pool[place] = _folded(0xCA01F9DD * pool[place] - 0x4973F715 * hash_in(word))

    for source, place in permutations(range(_POOL), 2):
        stir(place, pool[source])
    for word in words[_POOL:]:
        for place in range(_POOL):
            stir(place, word)
    return [hash_out(word) for word in (*pool, *pool)]


def _hasher(key: int, multiplier: int) -> Callable[[int], int]:
    def hashed(word: int) -> int:
        nonlocal key
        word ^= key
        key = key * multiplier & _32_BITS
        return _folded(word * key)

    return hashed


def _folded(value: int) -> int:
    word = value & _32_BITS
    return word ^ word >> 16
