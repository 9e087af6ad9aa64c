"""Our random numbers are NumPy's, on which every recording's traffic was drawn."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from tunelab.specs.draws import fractions, whole_numbers


@given(st.integers(0, 2**200), st.integers(0, 2), st.integers(1, 999), st.integers(0, 2**31 - 2))
@example(0, 0, 5, 0)
@example(1, 1, 1, 1_500_000_000)  # where three draws in ten are thrown away
def test_a_seed_gives_numpys_numbers(seed, stream, lowest, width):
    for_lengths, for_times = (np.random.default_rng(seed).spawn(3)[stream] for _ in range(2))
    lengths = for_lengths.integers(lowest, lowest + width, 25, endpoint=True)
    assert whole_numbers(seed, stream, lowest, lowest + width, 25) == lengths.tolist()
    assert fractions(seed, stream, 25) == for_times.uniform(0, 1, 25).tolist()
