"""The devices' gradient maths, shared by the scheduler and its reference."""

from nearmem.models.learners.base import Batch, Gradients, Learner, Options, Table
from nearmem.models.learners.dlrm import Dlrm
from nearmem.models.learners.lookup import Lookup, TablesAlone
from nearmem.models.learners.mf import MatrixFactorisation
from nearmem.models.learners.transe import TransE

LEARNERS: dict[str, type[Learner]] = {
    learner.name: learner for learner in (TransE, MatrixFactorisation, Dlrm, Lookup, TablesAlone)
}

__all__ = ["LEARNERS", "Batch", "Gradients", "Learner", "Options", "Table"]
