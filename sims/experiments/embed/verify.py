"""The trainer compares every step with its reference; this says in which run one differed."""

from collections.abc import Iterator
from contextlib import contextmanager

from nearmem.models.errors import MismatchError


@contextmanager
def naming_the_run(name: str) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        if not str(error).startswith(name):
            raise MismatchError(f"{name}, {error}") from None
        raise
