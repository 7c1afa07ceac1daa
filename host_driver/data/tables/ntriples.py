"""RDF's N-Triples and N-Quads, which have a subject, a predicate and an object on each line."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.spelling import shown
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.models.errors import InputError

_NODE = r"<[^>]*>|_:\S*[^\s.]"
_LITERAL = r'"(?:[^"\\]|\\.)*"(?:@[\w-]+|\^\^<[^>]*>)?'
_STATEMENT = (
    rf"^\s*(?P<subject>{_NODE})\s*(?P<predicate><[^>]*>)\s*(?P<object>{_NODE}|{_LITERAL})"
    rf"\s*(?:{_NODE})?\s*\.\s*(?:#.*)?$"
)


def read_ntriples(source: Source) -> DataFrame:
    """Leaves out the statements whose object is a literal, such as a date, and not an entity."""
    limits.require_memory(f"{source.name}: reading it", 5 * len(source.content))
    text = pa.array([source.content], pa.large_binary()).cast(pa.large_string())
    lines = pc.split_pattern(text, "\n").flatten()
    places = np.flatnonzero(~cells.matches(lines, r"^\s*(#|$)"))
    statements = pc.extract_regex(lines.take(places), _STATEMENT)
    if statements.null_count:
        place = int(places[np.asarray(statements.is_null()).argmax()])
        raise InputError(
            f"{source.name}, line {place + 1}: expected N-Triples' `subject predicate object .`, "
            f"but found {shown(lines[place])}"
        )
    links = ~cells.matches(statements.field("object"), '^"')
    if not links.any():
        raise InputError(f"{source.name}: expected links between entities, but found only literals")
    form = ["N-Triples", *source.remarks]
    if literals := np.count_nonzero(~links):
        form.append(f"leaving out {literals:,} whose object is a literal")
    return DataFrame(
        source.name,
        ", ".join(form),
        ("subject", "predicate", "object"),
        statements.filter(links).flatten(),
        lambda row: int(places[links][row]) + 1,
    )
