"""The fixed-point formats that the host and the kernel agree on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FEATURE_BITS = 10
"""Fraction bits of a 16-bit feature: a product with a weight takes 8 narrow multiplies, not 16."""
FEATURE_LIMIT = 31.0
"""What scaling keeps every feature within, so that none saturates."""
WEIGHT_BITS = 20
"""Fraction bits of a 32-bit weight."""
WEIGHT_LIMIT = 2**30
"""Weights saturate one bit early, so that the difference of two fits in a word."""
RESIDUAL_BITS = 14
"""Fraction bits of a 16-bit residual, and of the gain that scales it."""
PULL_BITS = 15
"""Fraction bits of the share of the way to its anchor that a weight is pulled."""


def to_fixed(weights: Array) -> NDArray[np.int32]:
    """Rounds half up, and saturates."""
    nearest = np.floor(np.ldexp(weights, WEIGHT_BITS) + 0.5)
    return np.asarray(nearest.clip(-WEIGHT_LIMIT, WEIGHT_LIMIT - 1), np.int32)


def to_real(weights: Array) -> NDArray[np.float64]:
    return np.asarray(weights * 2.0**-WEIGHT_BITS, np.float64)


def is_sparse(x: Any) -> bool:
    """Samples are a NumPy array or one of SciPy's. Importing SciPy would slow a small dense run."""
    return not isinstance(x, np.ndarray)
