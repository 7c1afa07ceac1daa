"""Click logs whose columns are known: Criteo's, Avazu's and those of DLRM's .npz files."""

from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.models.errors import InputError

_CRITEO_COUNTS, _CRITEO_CATEGORIES = 13, 26
_CRITEO_WIDTH = 1 + _CRITEO_COUNTS + _CRITEO_CATEGORIES
_CRITEO_KEYS = [f"i{n + 1}" for n in range(_CRITEO_COUNTS)]
_CRITEO_KEYS += [f"c{n + 1}" for n in range(_CRITEO_CATEGORIES)]
_AVAZU_KEYS = [
    "hour", "c1", "bannerpos", "siteid", "sitedomain", "sitecategory", "appid", "appdomain",
    "appcategory", "deviceid", "deviceip", "devicemodel", "devicetype", "deviceconntype",
    *(f"c{n}" for n in range(14, 22)),
]  # fmt: skip
_AVAZU_WIDTH = 2 + len(_AVAZU_KEYS)


def known_layout(
    table: DataFrame, stated: str | None, *, wants_ids: bool
) -> tuple[str | None, int | None, dict[int, bool]]:
    """For a click log: its kind, its label if that has no name, and which features are numbers.

    With `wants_ids`, Criteo's categories may be whole numbers, as they are once encoded.
    """
    if stated in ("csv", "tsv"):
        return None, None, {}
    for log, keys in (("criteo", _CRITEO_KEYS), ("avazu", _AVAZU_KEYS)):
        if len(present := [key for key in keys if key in table.keys]) > len(keys) * 3 / 4:
            return log, None, {table.find(key): key[0] == "i" for key in present}
    if "xcat1" in table.keys and "xint1" in table.keys:  # DLRM's own .npz files
        kinds = {
            i: key[1] == "i" for i, key in enumerate(table.keys) if key[:4] in ("xint", "xcat")
        }
        return "clicks", None, kinds
    width = len(table.filled)
    if stated == "avazu" or (stated is None and _looks_like_avazu(table)):
        _require_width(table, width == _AVAZU_WIDTH, _AVAZU_WIDTH, "Avazu")
        return "avazu", 1, dict.fromkeys(range(2, _AVAZU_WIDTH), False)
    # The last categories of a short log may be empty throughout.
    fits = width <= _CRITEO_WIDTH <= len(table.columns) and table.filled[:1] == [0]
    if stated == "criteo" or (fits and _looks_like_criteo(table, wants_ids)):
        _require_width(table, fits, _CRITEO_WIDTH, "Criteo")
        return "criteo", 0, {i: i <= _CRITEO_COUNTS for i in range(1, _CRITEO_WIDTH)}
    return "clicks" if stated == "clicks" else None, None, {}


def _looks_like_criteo(table: DataFrame, wants_ids: bool) -> bool:
    numeric = [cells.holds_numbers(column) for column in table.columns[:_CRITEO_WIDTH]]
    counts, hashes = numeric[: 1 + _CRITEO_COUNTS], numeric[1 + _CRITEO_COUNTS :]
    is_encoded = (
        wants_ids
        and table.header is None
        and cells.matches(cells.spellings(table.columns[0][:100]).values, "^[01]$").all()
        and all(map(cells.holds_whole_numbers, table.columns[1 + _CRITEO_COUNTS :]))
    )
    return all(counts) and bool(is_encoded or sum(hashes) < len(hashes) / 2)


def _looks_like_avazu(table: DataFrame) -> bool:
    """Avazu's log without its header starts with an id, the click and the hour."""
    patterns = ("^[0-9]{10,}$", "^[01]$", "^[0-9]{8}$")
    return (
        table.header is None
        and len(table.filled) == _AVAZU_WIDTH
        and all(
            cells.matches(cells.spellings(column[:100]).values, pattern).all()
            for column, pattern in zip(table.columns, patterns, strict=False)
        )
    )


def _require_width(table: DataFrame, fits: bool, width: int, maker: str) -> None:
    if not fits:
        raise InputError(
            f"{table.at(0)}: expected {maker}'s {width} columns, but found {len(table.filled)}; "
            "--format clicks reads a log of any columns"
        )
