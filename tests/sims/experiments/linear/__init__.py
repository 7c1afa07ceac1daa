"""Small data sets, and one call to train on them."""

import numpy as np

from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.synthetic import Synthetic
from nearmem.models.machine import load_machine
from nearmem.sims.experiments.linear.run import train_linear
from nearmem.sims.setup import Setup

ALGORITHMS = ("admm", "ma-sgd", "ga-sgd")
ML = Setup(machine=load_machine("dpu-ml"))


def dense(samples, features):
    return Synthetic(samples, features).draw(samples)


def one_hot(samples, features, nonzeros):
    return Synthetic(samples, features, nonzeros, alpha=1.2).draw(samples)


def valued(samples, features, nonzeros):
    """Rows of every length up to `nonzeros`, with values of both signs."""
    data, rng = one_hot(samples, features, nonzeros), np.random.default_rng(0)
    is_kept = rng.random(data.x.nnz) < np.linspace(0, 1, data.x.nnz)
    data.x.data[:] = rng.standard_normal(data.x.nnz) * is_kept
    return data


def train(data, algorithms=ALGORITHMS, setup=None, test=None, **settings):
    settings = Settings(**{"dpus": 2, "epochs": 2, **settings})
    return train_linear(data, test, algorithms, settings, setup or Setup())
