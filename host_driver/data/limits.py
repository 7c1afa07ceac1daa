"""How large an input may be. Each limit is checked before memory is taken for what it bounds."""

from nearmem.models.errors import InputError

FILE_BYTES = 16 << 30
"""The size of one file once it is unpacked. Criteo's Kaggle log has 11 GB."""
EXPANSION = 200
FREELY_EXPANDED_BYTES = 512 << 20
"""Beyond this size, a packed file may hold at most EXPANSION times its own bytes."""
COLUMNS = 1 << 16
LINE_BYTES = 1 << 22
FEATURES = 1 << 28
"""The widest of the LIBSVM collection's binary sets, kdd2012, has 55 million."""
TABLES = 1 << 12
TABLE_ROWS = 1 << 40
GENERATED_LOOKUPS = 1 << 28
"""This bounds one batch. A run may draw any number of batches."""
ID_CHARACTERS = 1 << 12
_SURELY_AT_HAND_BYTES = 64 << 20


def size_text(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size_bytes < 1024:
            return f"{size_bytes:.4g} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.4g} TiB"


def require_memory(what: str, needed_bytes: int) -> None:
    if needed_bytes < _SURELY_AT_HAND_BYTES:
        return
    import psutil  # a small run starts sooner without it

    if needed_bytes > (total := psutil.virtual_memory().total):
        raise InputError(
            f"{what} would take about {size_text(needed_bytes)} of memory, "
            f"but this computer has {size_text(total)}; use a part of it"
        )


def require_size(name: str, unpacked_bytes: int, stored_bytes: int) -> None:
    """Refuses a file that holds at least `unpacked_bytes`, if that is too much."""
    if unpacked_bytes > FILE_BYTES:
        raise InputError(f"{name}: holds more than the limit of {size_text(FILE_BYTES)} a file")
    if unpacked_bytes > max(FREELY_EXPANDED_BYTES, EXPANSION * stored_bytes):
        raise InputError(
            f"{name}: its {size_text(stored_bytes)} unpack to {size_text(unpacked_bytes)} or more, "
            f"over the limit of {EXPANSION} times; if that is meant, store it uncompressed"
        )
    require_memory(f"{name}: reading it", unpacked_bytes)
