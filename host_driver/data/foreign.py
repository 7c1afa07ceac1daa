"""Formats that are recognised only so that they can be refused by name.

Many of them would otherwise pass for a table, and give a run that means nothing.
"""

import re
from collections.abc import Sequence

from nearmem.models.errors import InputError

_BY_START = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code; save it as .npz, Parquet or CSV",
    rb"\x28\xb5\x2f\xfd": "packed with zstd; unpack it, or use gzip, bzip2 or xz",
    rb"\x89HDF": "HDF5; save it as .npz, Parquet or CSV",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    rb"(?s).{257}ustar[ \0]": "a tar archive; unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, as a failed download leaves",
    rb'\s*(\[\s*)?\{\s*"': "JSON; save it as CSV, Parquet or .npz",
    rb"%%MatrixMarket": "a Matrix Market file; save it as LIBSVM or CSV",
    rb"(?i)(\s*+#.*+)*+\s*(@prefix|@base|prefix)\s+(\S*: *)?<": "Turtle; save it as N-Triples",
}
_VALUE = r"[-+]?[0-9]*\.?[0-9]+"
_ACCESS = r"read|write|ifetch|load|store|ld|rd|wr|p_mem_rd|p_mem_wr|p_fetch"
_BY_LINE = {
    # A label, a weight or tag, and then a namespace or features with values after a bar.
    rf"^{_VALUE}( [^\s|,]+){{0,3}}( +\|[a-z]\S* +[^\s|]| *\|\S* +[^\s|:]+:{_VALUE}( +[^\s|]|$))": (
        "Vowpal Wabbit's format; save it as LIBSVM, `label index:value …`"
    ),
    rf"^({_VALUE}\s+)?([0-9]+:[0-9]+:{_VALUE}(\s+|$)){{2}}"
    rf"|^{_VALUE} +[0-9]+:[0-9]+:[0-9]*\.[0-9]+$": (
        "libffm's format; remove the field from each field:index:value, which leaves LIBSVM"
    ),
    rf"^\S+( +[a-z_][^\s:,;]*:{_VALUE}){{2}}": (
        "sparse rows whose features have names; number the features, which gives LIBSVM"
    ),
    # A few fields, of which one is an address and one says whether it is read or written.
    rf"^(?=(\S++\s*+){{1,6}}$)((?=.*\b0x[0-9a-f]{{1,16}}\b).*\b({_ACCESS}|st|[rwlsi])\b"
    rf"|(?=[^,;]*$)(?=.*\b[0-9a-f]{{5,16}}\b).*(?<!\S)({_ACCESS}|[rw])(?!\S)"
    r"|[ilsm] +[0-9a-f]{6,16},[0-9]+$)": (
        "a trace of memory addresses, which has no tables, rows or bags"
    ),
}


def refuse_by_start(name: str, content: bytes) -> None:
    for signature, what in _BY_START.items():
        if re.match(signature, content[: 1 << 16]):
            raise InputError(f"{name}: expected a data file, but this is {what}")


def refuse_by_lines(name: str, lines: Sequence[str]) -> None:
    """Refuses text if most of its first lines have what another format's lines must have."""
    rows = [row for line in lines if (row := line[:300].strip()) and row[0] != "#"]
    for pattern, what in _BY_LINE.items():
        if sum(bool(re.match(pattern, row, re.IGNORECASE)) for row in rows) > len(rows) * 2 / 3:
            raise InputError(f"{name}: this is {what}. If it is a table, say --format csv")
