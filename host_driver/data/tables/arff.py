"""Weka's ARFF: a line that declares each column, and then CSV with single quotes."""

import re
from dataclasses import replace

from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.tables.delimited import read_delimited
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.models.errors import InputError

_ATTRIBUTE = re.compile(r"""(?im)^[ \t]*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(\{|string)?""")
_QUOTED = re.compile(rb"""(?m)(?<![^,\s])(['"])((?:\\.|(?!\1)[^\\\n])*+)\1|(?<![^\s])%.*""")


def read_arff(source: Source, options: ReadOptions) -> DataFrame:
    head, *body = re.split(rb"(?im)^[ \t]*@data\b.*", source.content, maxsplit=1)
    attributes = _ATTRIBUTE.findall(head.decode())
    if not (body and attributes):
        raise InputError(f"{source.name}: expected ARFF's @attribute lines, and then @data")
    if re.search(rb"(?m)^[ \t]*\{", body[0]):
        raise InputError(f"{source.name}: sparse ARFF is not read; save it as LIBSVM")
    header = b",".join(_in_double_quotes(name.strip("'\"").encode()) for name, _ in attributes)
    rows = _QUOTED.sub(lambda found: _in_double_quotes(found[2]) if found[1] else b"", body[0])
    # Blank lines stand in for the declarations, so that every row keeps its line number.
    as_csv = replace(source, content=b"\n" * head.count(b"\n") + header + rows)
    table = read_delimited(as_csv, replace(options, header=True, decimal="point"))
    if table.header != tuple(name.strip("'\"").strip().lstrip("# ") for name, _ in attributes):
        raise InputError(f"{source.name}: expected {len(attributes)} values a row, as it declares")
    declared = frozenset(index for index, (_, kind) in enumerate(attributes) if kind)
    return replace(table, form=", ".join(["ARFF", *source.remarks]), categorical=declared)


def _in_double_quotes(text: bytes) -> bytes:
    return b'"' + re.sub(rb"\\(.)", rb"\1", text).replace(b'"', b'""') + b'"'
