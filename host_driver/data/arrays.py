"""NumPy's .npy and .npz files. A header is believed only once the bytes are seen to be there."""

import io
import lzma
import math
import re
import tokenize
import warnings
import zipfile
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.sparse import SparseRows
from nearmem.host_driver.data.spelling import LABEL_NAMES, shown
from nearmem.models.errors import InputError

_DAMAGE = (
    ValueError, TypeError, EOFError, OSError, OverflowError, RuntimeError, SyntaxError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error, lzma.LZMAError,
)  # fmt: skip


@dataclass(frozen=True)
class Archive:
    """Arrays by their names in lower case. The one array of an .npy file has the name `array`."""

    name: str
    form: str
    arrays: dict[str, NDArray[Any]]

    def split(self, *words: str) -> "Archive | None":
        """The arrays called `train`, `train_x` or `x_train`, say, without that word."""
        pattern = re.compile(rf"(^|_)({'|'.join(words)})(_|$)")
        arrays = {
            pattern.sub("", key) or "array": array
            for key, array in self.arrays.items()
            if pattern.search(key)
        }
        return replace(self, name=f"{self.name} ({words[0]})", arrays=arrays) if arrays else None

    def expected(self, what: str) -> InputError:
        found = [f"{shown(key)} {list(array.shape)}" for key, array in self.arrays.items()]
        return InputError(f"{self.name}: expected {what}, but found {', '.join(found[:8])}")

    def whole_numbers(self, key: str) -> NDArray[np.int64]:
        """An array of counts or indices."""
        array = self.arrays[key]
        if array.dtype.kind not in "iuf":
            raise InputError(f"{self.name}: {key} is {array.dtype}; expected whole numbers")
        with np.errstate(invalid="ignore"):
            whole = np.require(array, np.int64, ["C", "A", "W"])  # it copies only if it must
            if array.dtype.kind == "f" or whole.min(initial=0) < 0:
                self.require(key, (whole == array) & (whole >= 0), "a whole number, 0 or more")
        return whole

    def finite_numbers(self, key: str) -> NDArray[Any]:
        array = self.arrays[key]
        if array.dtype.kind not in "biuf":
            raise InputError(f"{self.name}: {key} is {array.dtype}; expected numbers")
        self.require(key, np.abs(array) <= np.finfo(np.float32).max, "a finite number")
        return array

    def require(self, key: str, good: NDArray[np.bool_], expected: str) -> None:
        if not good.all():
            place = int(good.argmin())
            value = self.arrays[key].flat[place]
            raise InputError(f"{self.name}: {key}[{place}] is {value}; expected {expected}")

    def offsets(self, key: str, entries: int) -> NDArray[np.int64]:
        """An array that starts at 0 and rises to at most `entries`."""
        offsets = self.whole_numbers(key)
        if offsets.ndim != 1 or not len(offsets):
            raise self.expected(f"{key} to be a list of positions")
        self.require(key, offsets[:1] == 0, "0")
        self.require(key, offsets <= entries, f"at most {entries:,}, the number of indices")
        self.require(key, np.diff(offsets, prepend=0) >= 0, "no less than the one before it")
        return offsets


def read_npy(source: Source) -> Archive:
    form = ", ".join([".npy", *source.remarks])
    return Archive(source.name, form, {"array": _array(source.name, source.content)})


def read_npz(source: Source) -> Archive:
    name = source.name
    try:
        with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
            members = archive.infolist()
            if not members or not all(each.filename.endswith(".npy") for each in members):
                raise InputError(
                    f"{name}: expected .npz, but this is another kind of zip file. Unpack an "
                    "archive, or save a spreadsheet as CSV"
                )
            limits.require_size(name, sum(each.file_size for each in members), len(source.content))
            arrays = {}
            for member in members:
                key = member.filename.removesuffix(".npy").lower()
                if key in arrays:
                    raise InputError(f"{name}: two arrays are called {shown(key)}")
                with archive.open(member) as stream:
                    arrays[key] = _array(f"{name}, {shown(key)}", stream.read(member.file_size))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{name}: this .npz file is cut off or damaged ({error})") from None
    return Archive(name, ", ".join([".npz", *source.remarks]), arrays)


def _array(name: str, content: bytes) -> NDArray[Any]:
    stream = io.BytesIO(content)
    try:
        with warnings.catch_warnings(action="ignore"):  # of headers that Python 2 wrote
            old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran_order, dtype = read_header(stream)
    except _DAMAGE:
        raise InputError(f"{name}: the array's header is cut off or damaged") from None
    if dtype.hasobject:
        raise InputError(
            f"{name}: holds pickled objects, which could run code; save numbers, "
            "or text as .astype(str)"
        )
    stated, present = math.prod(shape) * dtype.itemsize, len(content) - stream.tell()
    if stated != present or not all(0 <= side <= len(content) for side in shape):
        raise InputError(
            f"{name}: expected {stated:,} bytes for {dtype}{list(shape)}, but found {present:,}; "
            "the file is cut off or damaged"
        )
    try:
        array = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
        return array.reshape(shape, order="F" if fortran_order else "C")
    except _DAMAGE:
        raise InputError(f"{name}: expected numbers or text, but found {dtype}") from None


def sparse_rows(archive: Archive) -> SparseRows:
    """Reads SciPy's save_npz layout, which may have labels beside it."""
    arrays = archive.arrays
    label = next((key for key in arrays if key in LABEL_NAMES), None)
    by_rows = arrays.get("format", np.array("csr")).tolist() in ("csr", b"csr")
    if not (by_rows and "shape" in arrays and arrays["shape"].shape == (2,)):
        raise archive.expected("a CSR matrix as data, indices, indptr and shape")
    rows, width = archive.whole_numbers("shape").tolist()
    indices, values = archive.whole_numbers("indices"), archive.finite_numbers("data")
    offsets = archive.offsets("indptr", indices.size)
    if not indices.shape == values.shape == (offsets[-1],):
        raise archive.expected(f"{offsets[-1]} indices and as many data, as indptr says")
    given = arrays[label].reshape(-1).tolist() if label else []
    if rows != len(offsets) - 1 or (label and rows != len(given)):
        raise archive.expected(f"{rows} labels and one more indptr, as shape says")
    archive.require("indices", indices < width, f"less than the width, {width:,}")
    labels = [
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in given
    ]
    form = f"CSR in {archive.form}"
    return SparseRows(archive.name, form, labels, offsets, indices, values.astype(float), width)
