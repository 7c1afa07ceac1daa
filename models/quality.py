"""Measures of a trained model's quality."""

import numpy as np
from numpy.typing import ArrayLike


def auc(is_positive: ArrayLike, scores: ArrayLike) -> float | None:
    """The area under the ROC curve, or None if there is only one class.

    It is the chance that a positive sample scores above a negative one, with ties as halves.
    scikit-learn gives the same, but importing it takes longer than a small run.
    """
    is_positive, scores = np.asarray(is_positive, bool), np.asarray(scores)
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    if not (pairs := len(positives) * len(negatives)):
        return None
    below, not_above = negatives.searchsorted(positives), negatives.searchsorted(positives, "right")
    return int((below + not_above).sum()) / (2 * pairs)
