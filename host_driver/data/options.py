"""What a user may say about a file, where its content leaves doubt."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from nearmem.host_driver.data import limits
from nearmem.models.errors import InputError
from nearmem.models.text import unknown

File = str | os.PathLike[str]
Files = File | Sequence[File]

FORMATS = ("libsvm", "csv", "tsv", "clicks", "criteo", "avazu", "bags", "ratings", "triples")
FORMATS_BY_SIGNATURE = ("npy", "npz", "parquet")
DECIMALS = ("point", "comma")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Whatever is left out is taken from the file's content."""

    format: str | None = None
    label: str | None = None
    """The column to predict: a name, or a number from 1."""
    columns: Sequence[str] = ()
    """The columns to use, in order. A feature's may end in `:num` or `:cat`, and `...` stands
    for all the features not named."""
    header: bool | None = None
    decimal: str | None = None
    hashed: int | None = None
    """Hash the categories of labelled samples into this many features."""

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS, *FORMATS_BY_SIGNATURE):
            raise unknown("format", str(self.format), FORMATS + FORMATS_BY_SIGNATURE)
        if self.decimal not in (None, *DECIMALS):
            raise unknown("decimal mark", str(self.decimal), DECIMALS)
        if self.hashed is not None and not 1 <= self.hashed <= limits.FEATURES:
            raise InputError(f"--hash {self.hashed}: expected 1 to {limits.FEATURES:,} features")
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", tuple(self.columns.split(",")))


def listed(files: Files | None) -> list[File]:
    if files is None:
        return []
    return [files] if isinstance(files, str | os.PathLike) else list(files)
