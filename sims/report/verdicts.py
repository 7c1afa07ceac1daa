"""The words in which every verdict compares two runs, so that no ratio stands bare."""

import math

ALIKE = 1.005
"""A ratio below this would be shown as 1.00×."""


def factor(ratio: float) -> str:
    """A ratio of 1 or more, with fewer decimals as it grows: 1.04×, 7.7×, 1,200×."""
    decimals = 2 if ratio < 1.995 else 1 if ratio < 99.95 else 0
    return f"{ratio:,.{decimals}f}×"


def speed(time_s: float, baseline_s: float, baseline: str = "") -> str:
    """Gives "2.1× faster", "1.30× slower" or "as fast"; with a name, "2.1× faster than p2p"."""
    return _compared(time_s, baseline_s, baseline, "faster", "slower", "as fast")


def amount(value: float, baseline_value: float, what: str, baseline: str = "") -> str:
    """For bytes or energy: "3.0× less energy than the host", "1.20× more…" or "as much…"."""
    words = (f"{word} {what}" for word in ("less", "more", "as much"))
    return _compared(value, baseline_value, baseline, *words)


def _compared(value: float, other: float, name: str, lower: str, higher: str, same: str) -> str:
    least, most = sorted((value, other))
    ratio = 1 if least == most else most / least if least else math.inf
    if ratio < ALIKE:
        return f"{same} as {name}" if name else same
    words = lower if value < other else higher
    words = f"{factor(ratio)} {words}" if math.isfinite(ratio) else words
    return f"{words} than {name}" if name else words
