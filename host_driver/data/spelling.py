"""How people write numbers, missing values and the names of columns."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

MISSING = ("", "?", "na", "n/a", "null", "none")
LABEL_NAMES = {"label", "labels", "click", "clicked", "isclick", "class", "target", "y"}
TRIPLE_NAMES = {
    "head": {"head", "h", "subject", "subj", "s", "source", "src", "from", "entity1", "e1"},
    "relation": {"relation", "r", "rel", "predicate", "pred", "p", "property", "type", "edge"},
    "tail": {"tail", "t", "object", "obj", "o", "target", "dst", "to", "entity2", "e2"},
}
RATING_NAMES = {
    "user": {"user", "u", "uid", "customer", "reviewer"},
    "item": {"item", "i", "iid", "movie", "product", "book", "isbn", "asin", "business"},
    "rating": {"rating", "ratings", "r", "score", "stars", "overall", "bookrating"},
}


def _number_pattern(mark: str, separators: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{separators} '][0-9]{{3}})+)"
    return rf"^[+-]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$"


NUMBER = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
THOUSANDS = {"point": "[, ']", "comma": "[. ']"}
NUMBER_LIKE = (
    r"(?i)^([($€£+-]{0,3} ?[.,]?[0-9][0-9, ']*(\.[0-9]*)?(e[+-]?[0-9]+)? ?[)%€-]?"
    rf"|[+-]?(nan|inf|infinity))$|{NUMBER['comma']}"
)
"""What a person would take for a number. One that is not a NUMBER is a fault, not a category."""


def is_number(cell: str) -> bool:
    return cell.isdecimal() or re.match(NUMBER_LIKE, plain(cell)) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark under which more of `cells` are numbers, if there is one."""
    marked = [plain(cell) for cell in set(cells) if "." in cell or "," in cell]
    point, comma = (sum(bool(re.match(NUMBER[mark], cell)) for cell in marked) for mark in NUMBER)
    return None if point == comma else "point" if point > comma else "comma"


def plain(text: str, form: Literal["NFC", "NFKC"] = "NFKC") -> str:
    """Trims and normalises text. NFKC also turns typographic digits, signs and spaces to ASCII."""
    text = unicodedata.normalize(form, text).strip()
    return text.replace("−", "-") if form == "NFKC" else text


def key_of(name: str) -> str:
    """A column's name without its letter case, spaces, punctuation and RecBole's type."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r":(token|float)(_seq)?$|[\s_#-]", "", folded)


def shown(value: object) -> str:
    """A user's text, short and harmless enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
