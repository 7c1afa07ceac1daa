"""The words in which every verdict compares two runs, and the errors within which it cannot."""

import math
from collections.abc import Mapping

from nearmem.sims.result import Run

ALIKE = 1.005
"""A ratio below this would be shown as 1.00×."""
LEAST_ERROR = 0.05
"""The error of the models around the RTL. The host's bandwidth is calibrated to within 5%, and the
rates of a busy DRAM and link are nearer than that to their references (docs/validation.md)."""
_MODEL_ERRORS = {"linear": 0.05, "pool": 0.1, "embed": 0.1}
"""How far `--engine model` is from the RTL, as measured (docs/develop/speed.md)."""
_UNCHECKED_ERROR = 0.25
"""The same outside the range that was checked. It is assumed, and a few pooling runs exceed it."""


def engine_error(command: str, engine: str, *, is_checked: bool = True) -> float:
    """The share by which a simulated time may be off. Its two causes are taken as independent."""
    modelled = _MODEL_ERRORS[command] if is_checked else _UNCHECKED_ERROR
    return math.hypot(LEAST_ERROR, modelled * (engine == "model"))


def p99_error(error: float, metrics: Mapping[str, float | None], requests: int) -> float:
    """The same for the p99 latency of so many requests, whose service times have that `error`.

    A queue magnifies the error near saturation, as far as the length of the trace lets it. To that
    come two standard errors of the percentile, for a tail that is exponential from the median on.
    """
    p50_s, p99_s, load = (metrics[key] or 0 for key in ("p50_s", "p99_s", "load"))
    queueing = max(load, 1) / max(abs(1 - load), requests**-0.5)
    tail = min(requests, 100)  # p99 is the slowest of this many
    sampling = (1 - p50_s / p99_s) / max(math.log(tail / 2), 1) * math.sqrt(tail / requests)
    return math.hypot(error * max(queueing, 1), 2 * sampling)


def margin(*runs: Run) -> float:
    """The error of a comparison between these runs."""
    return max(run.time_error or 0 for run in runs)


def is_close(value: float, other: float, error: float) -> bool:
    return max(value, other) <= min(value, other) * (1 + error)


def factor(ratio: float) -> str:
    """A ratio of 1 or more, with fewer decimals as it grows: 1.04×, 7.7×, 1,200×."""
    decimals = 2 if ratio < 1.995 else 1 if ratio < 99.95 else 0
    return f"{ratio:,.{decimals}f}×"


def pace(run: Run, other: Run, name: str = "", metric: str = "") -> str:
    """`speed` for two runs, with their error. It compares their times, or else that metric."""
    ours_s, theirs_s = (each.metrics[metric] if metric else each.time_s for each in (run, other))
    words, error = speed(ours_s or 0, theirs_s or 0, name), margin(run, other)
    if error and is_close(ours_s or 0, theirs_s or 0, error):
        percent = float(f"{100 * error:.2g}")
        return f"{words} (too close to call, given an error of {percent:g}%)"
    return words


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
