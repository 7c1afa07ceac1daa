"""An optimizer of your own: the rule of `torch.optim.SparseAdam`.

nearmem embed zipf:rows=1e4 --batch 64 --steps 10 --optimizer examples/sparse_adam.py
"""

import math

import numpy as np

import nearmem


class SparseAdam(nearmem.Optimizer):
    """Adam, with moments that change only when their row is read."""

    name = "sparse-adam"
    BETAS = 0.9, 0.999
    EPSILON = 1e-8

    def state_size(self, dim):
        return 2 * dim

    def update(self, rows, state, gradients, rate, step):
        (first, second), (mean, square) = self.BETAS, np.hsplit(state, 2)
        mean += (1 - first) * (gradients - mean)
        square += (1 - second) * (gradients * gradients - square)
        size = rate * math.sqrt(1 - second**step) / (1 - first**step)
        rows -= size * (mean / (np.sqrt(square) + self.EPSILON))
