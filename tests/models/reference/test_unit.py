"""The pooling unit's reference against plain loops and against float64."""

import numpy as np
import pytest

from nearmem.models.reference.pool.unit import pool, rowwise_adagrad, uses_by_row


@pytest.mark.parametrize("dim", [1, 5, 64, 200])
def test_rowwise_adagrad_is_fbgemms_rule(dim):
    rng = np.random.default_rng(dim)
    table, gradients = rng.random((9, dim + 1), np.float32), rng.random((4, dim), np.float32)
    indices, offsets = rng.integers(9, size=12), np.array([0, 5, 5, 6, 12])
    sums = np.zeros((9, dim))
    np.add.at(sums, indices, gradients.repeat(np.diff(offsets), axis=0))
    state = table[:, dim:] + (sums**2).mean(axis=1, keepdims=True)
    expected = np.hstack([table[:, :dim] - 0.1 / (np.sqrt(state) + 1e-8) * sums, state])

    rows, *uses, _ = uses_by_row(indices, offsets)
    table[rows] = rowwise_adagrad(table[rows], pool(gradients, *uses), 0.1)
    np.testing.assert_allclose(table, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("bags", "most", "dim"), [(50, 1, 3), (20, 30, 1), (20, 30, 9), (40, 30, 99)]
)
def test_small_and_large_jobs_add_in_index_order(bags, most, dim):
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(30, dim)) * 10.0 ** rng.integers(8, size=(30, 1))).astype(np.float32)
    table[0] = -0.0
    offsets = np.append(0, rng.integers(most == 1, most + 1, bags).cumsum())
    indices, expected = rng.integers(30, size=offsets[-1]), np.zeros((bags, dim), np.float32)
    for bag, total in enumerate(expected):
        for index in indices[offsets[bag] : offsets[bag + 1]]:
            total += table[index]
    assert pool(table, indices, offsets).tobytes() == expected.tobytes()
