"""One published figure, and ours."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    source: str
    what: str
    theirs: float | None
    ours: float | None
    """None if it cannot be reproduced here."""
    unit: str = ""
    calibrated: bool = False
    """Whether the point was used to choose a parameter."""
    why: str = ""
    """Why ours differs, or is missing."""

    @property
    def error(self) -> float | None:
        """As a fraction of theirs."""
        return None if self.ours is None or not self.theirs else self.ours / self.theirs - 1
