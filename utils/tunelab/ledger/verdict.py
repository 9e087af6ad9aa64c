"""The one rule by which every verdict is reached."""

from collections.abc import Sequence

import numpy as np

REPRODUCED, SAME_SHAPE = "reproduced", "same shape"
NOT_REPRODUCED, NOT_TESTABLE = "not reproduced", "not testable here"
_CLOSE = 0.10
_FACTOR = 1.5


def verdict(
    published: Sequence[float], ours: Sequence[float], *, as_stated: bool, ratios: bool
) -> str:
    """`as_stated`: the source's hardware, shape and workload, with nothing assumed.

    Values that are not `ratios` are divided by their first, so that a shape is the same on any
    hardware. A lone value has no direction, and only its size is compared.
    """
    theirs, mine = np.asarray(published, float), np.asarray(ours, float)
    if as_stated and (np.abs(mine / theirs - 1).round(9) <= _CLOSE).all():
        return REPRODUCED
    if not (mine > 0).all():
        return NOT_REPRODUCED
    if not ratios and len(theirs) > 1:
        theirs, mine, ratios = theirs[1:] / theirs[0], mine[1:] / mine[0], True
    same_way = not ratios or (np.sign(theirs - 1) * np.sign(mine - 1) >= 0).all()
    near = np.maximum(mine / theirs, theirs / mine).round(9) <= _FACTOR
    return SAME_SHAPE if same_way and 3 * near.sum() >= 2 * len(near) else NOT_REPRODUCED
