"""Labels of two classes, whatever the classes are called."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data.spelling import NUMBER, THOUSANDS, plain, shown
from nearmem.models.errors import InputError

_NO_LABEL = {"", "?", "nan", "inf", "-inf"}


@dataclass(frozen=True)
class Labels:
    """The labels of one file. Row r has the label `texts[codes[r]]`."""

    name: str
    column: str
    codes: NDArray[np.integer]
    texts: Sequence[str]
    fault: Callable[[int, str, str], InputError]
    """Makes the error for a row, from what was expected there and some advice."""
    decimal: str | None = None


def two_classes(
    training: Sequence[Labels], testing: Sequence[Labels] = (), advice: str = ""
) -> tuple[NDArray[np.uint8], tuple[str, str]]:
    """The labels of all the files, end to end, and the classes. The class that sorts last is 1."""
    files, first = [*training, *testing], training[0]
    parts, names = numbered_classes(files)
    absent = np.array([name in _NO_LABEL for name in names])
    for labels, part in zip(files, parts, strict=True):
        if absent[part].any():
            cure = "delete the rows that have none" + f", or {advice}" * bool(advice)
            raise labels.fault(int(absent[part].argmax()), "a label", cure)
    counts = np.bincount(np.concatenate(parts[: len(training)]))
    if len(counts) < 2:
        raise InputError(
            f"{first.name}: expected two classes in column {first.column}, "
            f"but every label is {shown(names[0])}" + f"; {advice}" * bool(advice)
        )
    low, high = sorted(np.argsort(-counts, kind="stable")[:2], key=lambda code: _rank(names[code]))
    expected = f"one of two classes, {shown(names[low])} or {shown(names[high])}"
    for labels, part in zip(files, parts, strict=True):
        if not (other := (part != low) & (part != high)).any():
            continue
        cause = f"there are {len(names):,} classes in all" + f"; {advice}" * bool(advice)
        own = np.unique(part)
        if len(own) <= 2 and len(np.unique(parts[0])) == 2 and labels is not first:
            spelt = [" and ".join(shown(names[c]) for c in np.unique(p)) for p in (parts[0], own)]
            cause = (
                f"the two files spell the labels differently: {first.name} has {spelt[0]}, "
                f"and this file has {spelt[1]}"
            )
        raise labels.fault(int(other.argmax()), expected, cause)
    return (np.concatenate(parts) == high).astype(np.uint8), (names[low], names[high])


def numbered_classes(files: Sequence[Labels]) -> tuple[list[NDArray[np.int32]], list[str]]:
    """Each file's labels as indices into one list of classes, in order of first appearance."""
    mark = files[0].decimal or "point"
    names: dict[str, int] = {}
    parts = []
    for labels in files:
        merged = [names.setdefault(_class_name(text, mark), len(names)) for text in labels.texts]
        parts.append(np.array(merged, np.int32)[labels.codes])
    return parts, list(names)


def _class_name(text: str, mark: str) -> str:
    """Gives `Yes` and `yes` one name, and so too `+1`, `1` and `1.0`."""
    name = re.sub(r"^(-?[0-9]+)[.,]0$", r"\1", plain(text).lower())
    if not re.match(NUMBER[mark], name):
        return name
    return f"{float(re.sub(THOUSANDS[mark], '', name).replace(',', '.')) + 0.0:.17g}"


def _rank(name: str) -> tuple[float, str]:
    try:
        return float(name), name
    except ValueError:
        return math.inf, name
