"""What a user may say about a file, where its content leaves doubt."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from nearmem.host_driver.data import limits
from nearmem.models.settings import SWITCH, Checked, Kind, one_of, setting, whole

File = str | os.PathLike[str]
Files = File | Sequence[File]

FORMATS = ("libsvm", "csv", "tsv", "clicks", "criteo", "avazu", "bags", "ratings", "triples")
FORMATS_BY_SIGNATURE = ("npy", "npz", "parquet")
DECIMALS = ("point", "comma")
_FORMAT = one_of(FORMATS + FORMATS_BY_SIGNATURE)._replace(form="FORMAT")
_NAMES = Kind("A,B,…", lambda _, each: tuple(each.split(",")) if isinstance(each, str) else each)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Checked):
    """Whatever is left out is taken from the file's content."""

    format: str | None = setting(None, _FORMAT, ", ".join(FORMATS))
    label: str | None = setting(None, Kind("COLUMN"), "what to predict: a name, or 1, 2, …")
    columns: Sequence[str] = setting(
        (),
        _NAMES,
        "the columns to use: features or tables (A:cat, A:bag, A:num or A:skip sets a type, "
        "and ... is all the rest), "
        "or user,item,rating, or head,relation,tail",
    )
    header: bool | None = setting(None, SWITCH, "whether the first row names the columns")
    decimal: str | None = setting(None, one_of(DECIMALS), "the decimal mark")
    hashed: int | None = setting(
        None,
        whole(most=limits.FEATURES),
        "hash categories into N features",
        "one for each category",
        flag="hash",
    )


def listed(files: Files | None) -> list[File]:
    if files is None:
        return []
    return [files] if isinstance(files, str | os.PathLike) else list(files)
