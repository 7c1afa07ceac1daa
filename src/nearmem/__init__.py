"""Open hardware for machine learning that is limited by data movement."""

import importlib
from typing import TYPE_CHECKING, Any

# Each name loads its module at first use, so that `nearmem --help` starts at once.
_HOMES = {
    "DeviceError": "nearmem.models.errors",
    "InputError": "nearmem.models.errors",
    "MismatchError": "nearmem.models.errors",
    "NearmemError": "nearmem.models.errors",
    "Machine": "nearmem.models.machine",
    "load_machine": "nearmem.models.machine",
    "Result": "nearmem.sims.result",
    "Run": "nearmem.sims.result",
    "LinearClassifier": "nearmem.classifier",
    "LinearAlgorithm": "nearmem.host_driver.linear.algorithms",
    "export": "nearmem.sims.fpga.export",
    "synthesize": "nearmem.sims.fpga.synthesis",
    "map_to_silicon": "nearmem.sims.silicon.estimate",
    "train_embeddings": "nearmem.embeddings",
    "embedding_bag": "nearmem.bags",
    "compare_pooling": "nearmem.sims.experiments.pool.run",
    "plan": "nearmem.sims.experiments.plan.run",
    "allocate_dpus": "nearmem.blocks",
    "allocate_pool": "nearmem.blocks",
    "allocate_dma": "nearmem.blocks",
    "Completion": "nearmem.host_driver.blocks.base",
    "HOST": "nearmem.host_driver.blocks.dma.api",
    "Lookup": "nearmem.host_driver.blocks.pool.api",
    "Update": "nearmem.host_driver.blocks.pool.api",
    "Optimizer": "nearmem.models.optimizers",
    "Learner": "nearmem.models.learners",
    "Batch": "nearmem.models.learners",
    "Gradients": "nearmem.models.learners",
    "Table": "nearmem.models.learners",
    "NEVER": "nearmem.host_driver.embedding.frugal.policies",
    "FlushPolicy": "nearmem.host_driver.embedding.frugal.policies",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from nearmem import torch as torch
    from nearmem.bags import embedding_bag as embedding_bag
    from nearmem.blocks import allocate_dma as allocate_dma
    from nearmem.blocks import allocate_dpus as allocate_dpus
    from nearmem.blocks import allocate_pool as allocate_pool
    from nearmem.classifier import LinearClassifier as LinearClassifier
    from nearmem.embeddings import train_embeddings as train_embeddings
    from nearmem.host_driver.blocks.base import Completion as Completion
    from nearmem.host_driver.blocks.dma.api import HOST as HOST
    from nearmem.host_driver.blocks.pool.api import Lookup as Lookup
    from nearmem.host_driver.blocks.pool.api import Update as Update
    from nearmem.host_driver.embedding.frugal.policies import NEVER as NEVER
    from nearmem.host_driver.embedding.frugal.policies import FlushPolicy as FlushPolicy
    from nearmem.host_driver.linear.algorithms import LinearAlgorithm as LinearAlgorithm
    from nearmem.models.errors import DeviceError as DeviceError
    from nearmem.models.errors import InputError as InputError
    from nearmem.models.errors import MismatchError as MismatchError
    from nearmem.models.errors import NearmemError as NearmemError
    from nearmem.models.learners import Batch as Batch
    from nearmem.models.learners import Gradients as Gradients
    from nearmem.models.learners import Learner as Learner
    from nearmem.models.learners import Table as Table
    from nearmem.models.machine import Machine as Machine
    from nearmem.models.machine import load_machine as load_machine
    from nearmem.models.optimizers import Optimizer as Optimizer
    from nearmem.sims.experiments.plan.run import plan as plan
    from nearmem.sims.experiments.pool.run import compare_pooling as compare_pooling
    from nearmem.sims.fpga.export import export as export
    from nearmem.sims.fpga.synthesis import synthesize as synthesize
    from nearmem.sims.result import Result as Result
    from nearmem.sims.result import Run as Run
    from nearmem.sims.silicon.estimate import map_to_silicon as map_to_silicon


def __getattr__(name: str) -> Any:
    if name == "torch":  # optional, and so not in __all__
        return importlib.import_module("nearmem.torch")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearmem' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
