"""The built-in update rules, written a second time so that a mistake in either shows."""

import numpy as np

from nearmem.models.optimizers import Adagrad, Floats, Optimizer, RowwiseAdagrad, Sgd


def updated(optimizer: Optimizer, stored: Floats, g: Floats, rate: float, step: int) -> Floats:
    """The stored rows, each of them values and then state, after one step. A user's optimizer has
    no second version, and is its own reference."""
    (w, s), lr = np.hsplit(stored, [g.shape[1]]), np.float32(rate)
    if type(optimizer) is Sgd:
        return w - lr * g
    if type(optimizer) is Adagrad:
        s = s + np.square(g)
        return np.hstack([w - lr * (g / (np.sqrt(s) + np.float32(1e-10))), s])
    if type(optimizer) is RowwiseAdagrad:
        squares = sum(np.square(g).T, np.zeros(len(g), np.float32))
        s = s + squares[:, None] / np.float32(g.shape[1])
        return np.hstack([w - lr / (np.sqrt(s) + np.float32(1e-8)) * g, s])
    return optimizer.updated(stored, g, rate, step)
