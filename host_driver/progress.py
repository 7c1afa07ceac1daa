"""How long jobs tell a person where they are. Silent unless the command line listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]


class Listener:
    """Hears nothing; a user interface overrides both methods."""

    @contextmanager
    def task(self, description: str, total: float | None) -> Iterator[Advance]:
        yield lambda amount: None

    def note(self, text: str) -> None:
        pass


_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_SILENT)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A job of `total` units, or of unknown length. Call the result with each amount done."""
    return _listener.get().task(description, total)


def note(text: str) -> None:
    """One line for the user, such as what a file turned out to hold."""
    _listener.get().note(text)


def duration(time_s: float) -> str:
    """A rough length of time, in the unit that a person would choose."""
    if time_s < 100:
        return f"{max(1, time_s):.0f} s"
    if time_s < 7200:
        return f"{time_s / 60:.0f} min"
    days = time_s / 86400
    if days < 3:
        return f"{time_s / 3600:.1f} hours"
    return f"{days:.0f} days" if days < 730 else f"{days / 365:,.0f} years"
