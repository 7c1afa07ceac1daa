"""Training on DPUs as a scikit-learn estimator."""

import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.files import write_arrays
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.model import LinearModel
from nearmem.host_driver.linear.settings import Settings
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.settings import attributes, built, like
from nearmem.sims.experiments.linear.run import train_linear
from nearmem.sims.experiments.linear.settings import Choice, Runs
from nearmem.sims.setup import Setup, Simulation
from nearmem.sims.unused_keys import name_unused_keys


@dataclass(frozen=True)
class _Parameters(Simulation, Runs, Settings):
    algo: Choice = Runs.algo  # type: ignore[assignment]
    _: KW_ONLY
    class_weight: Any = like(Settings, "class_weight")


class LinearClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression or a linear SVM for two classes, trained in fixed point on DPUs.

    The parameters are those of `nearmem linear`, and None means a default from the data. `algo`
    may also be "cpu", the baseline without DPUs, or a `LinearAlgorithm` of your own;
    `class_weight` may be a dict by label; `machine` is a `Machine`, a preset's name, a TOML file
    or a dict of keys. For more classes, use `OneVsRestClassifier`.

    After `fit`, `coef_` and `intercept_` are in the features' own units, and `run_` has the
    simulated time, bytes, energy and history. `remarks_` says if an option had no effect, or
    if the model engine was used outside its checked range.
    """

    @attributes(_Parameters)
    def __init__(self) -> None:
        """Each parameter becomes an attribute, and `fit` checks them."""

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y, accept_sparse="csr", dtype=(np.float64, np.float32))
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise InputError("y has one class; expected two")
        if len(classes) > 2:
            raise InputError(
                f"Only binary classification is supported. y has {len(classes)} classes; "
                "wrap this in sklearn.multiclass.OneVsRestClassifier"
            )
        class_weight = self.class_weight
        if isinstance(self.class_weight, dict):
            try:
                weights = compute_class_weight(self.class_weight, classes=classes, y=y)
            except (ValueError, TypeError):
                expected = f"a number for each of the labels {classes.tolist()}"
                raise arguments.refused("class_weight", self.class_weight, expected) from None
            class_weight = tuple(weights.tolist())
        settings, setup = built(Settings, self, class_weight=class_weight), Setup.of(self)
        data = Labelled(
            sparse.csr_array(x) if sparse.issparse(x) else x,
            labels.astype(np.uint8),
            (str(classes[0]), str(classes[1])),
            f"{x.shape[0]:,} samples of {x.shape[1]:,} features",
        )
        result = train_linear(data, None, [self.algo], settings, setup, scheduler=self.scheduler)
        name_unused_keys(result, setup.machine)
        (self.run_,), self.remarks_ = result.runs, result.remarks
        return self._holding(self.run_.ids["coef"], float(self.run_.ids["intercept"]), classes)

    def decision_function(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._model().margins(validate_data(self, X, accept_sparse="csr", reset=False))

    def predict(self, X: Any) -> Array:
        is_positive = self.decision_function(X) > 0
        return np.asarray(self.classes_[is_positive.astype(int)])

    @available_if(lambda self: str(self.loss).lower() == "lr")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        margins = self.decision_function(X)
        return np.asarray(special.expit(np.column_stack([-margins, margins])))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as an `.npz` file, without pickle."""
        check_is_fitted(self)
        write_arrays(_path(path), self._model().to_arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads what `save` wrote, or a RUN.npz of `nearmem linear`, whose labels are text."""
        model = LinearModel.load(_path(path))
        return cls(loss=model.loss)._holding(model.coef, model.intercept, model.classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    def _holding(self, coef: Array, intercept: float, classes: Array) -> Self:
        self.coef_, self.intercept_, self.classes_ = coef[None], np.array([intercept]), classes
        self.n_features_in_ = len(coef)
        return self

    def _model(self) -> LinearModel:
        # Labels from pandas are Python objects, which only pickle could store.
        classes = np.array(self.classes_.tolist())
        return LinearModel(self.coef_[0], self.intercept_[0], classes, self.loss.strip().lower())


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise arguments.refused("path", path, "the name of a file")
    return Path(path)
