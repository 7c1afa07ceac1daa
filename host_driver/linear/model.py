"""A trained linear model, in the features' own units."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.settings import LOSSES
from nearmem.models.errors import InputError

FORMAT = 1


@dataclass(frozen=True)
class LinearModel:
    coef: Array
    intercept: float
    classes: Array
    """What a negative margin stands for, and a positive one."""
    loss: str

    def margins(self, x: Any) -> Array:
        return np.asarray(x @ self.coef + self.intercept)

    def mean_loss(self, x: Any, y: Array, class_weights: tuple[float, float]) -> float:
        """The mean loss over the samples, without the penalty."""
        right = self.margins(x) * (2.0 * y - 1)
        losses = np.maximum(1 - right, 0) if self.loss == "svm" else np.logaddexp(0, -right)
        return float(np.mean(losses * np.take(class_weights, y)))

    def to_arrays(self) -> dict[str, Array]:
        return {name: np.asarray(value) for name, value in {**vars(self), "format": FORMAT}.items()}

    @classmethod
    def load(cls, path: Path) -> "LinearModel":
        """Reads an `.npz` file of `to_arrays`. Nothing is unpickled."""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                if (version := int(stored["format"])) != FORMAT:
                    raise InputError(f"{path}: format {version}, but this nearmem reads {FORMAT}")
                coef, classes = stored["coef"].astype(float), stored["classes"]
                model = cls(coef, float(stored["intercept"]), classes, str(stored["loss"]))
            if coef.ndim == 1 and classes.shape == (2,) and model.loss in LOSSES:
                return model
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from None
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            pass
        raise InputError(
            f"{path}: expected a model from LinearClassifier.save, "
            "or the RUN.npz of `nearmem linear --out`"
        )
