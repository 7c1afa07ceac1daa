"""The kinds of plot, as SVG."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from nearmem.models.text import printable
from nearmem.sims.report.colours import SERIES, colours_of
from nearmem.sims.report.quantities import label, quantity, scaled, unit_of

_MARKERS = "os^Dv"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nearmem",
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
}
_LOG_SCALE_SPAN = 16
_MOST_MARKERS = 30
_MOST_CELLS_ACROSS = 18
_WIDTH_INCHES = 6.2
_WIDTH_IN_CHARACTERS = 52

Curves = Mapping[str, Sequence[tuple[Any, float]]]


@dataclass(frozen=True)
class Plot:
    title: str
    svg: str
    is_wide: bool = False

    @property
    def uri(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg.encode()).decode()}"


def curves(title: str, x_key: str, y_key: str, series: Curves, *, grid: bool = False) -> Plot:
    """A line for each series. With `grid`, the x values are settings, and each gets a tick."""
    xs = list(dict.fromkeys(x for points in series.values() for x, _ in points))
    ys = [y for points in series.values() for _, y in points]
    numeric = all(isinstance(x, int | float) and not isinstance(x, bool) for x in xs)
    place = {x: x if numeric else index for index, x in enumerate(xs)}

    def draw(axes: Axes) -> None:
        lines = []
        for index, points in enumerate(series.values()):
            x, y = zip(*sorted((place[x], y) for x, y in points), strict=True)
            marker = _MARKERS[index % len(_MARKERS)] if len(x) <= _MOST_MARKERS else ""
            colour = SERIES[index % len(SERIES)]
            lines += axes.plot(x, y, marker=marker, markersize=3.5, color=colour)
        spots = list(place.values())
        is_wide = numeric and _spans_widely(xs, 8 if grid else 100)
        if is_wide and (not grid or _least_gap(list(map(math.log, xs))) > _least_gap(xs)):
            axes.set_xscale("log")
            spots = list(map(math.log, xs))
        elif numeric:
            axes.xaxis.set_major_locator(MaxNLocator(5))
        if _spans_widely(ys):
            axes.set_yscale("log")
            if not _spans_widely(ys, 1000):
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        elif grid and min(ys) >= 0:
            axes.set_ylim(bottom=0, top=1.08 * max(ys) or 1)
        _name_axis(axes.xaxis, x_key)
        _name_axis(axes.yaxis, y_key)
        if grid and (not numeric or _least_gap(spots) * _WIDTH_IN_CHARACTERS > _widest(x_key, xs)):
            axes.set_xticks(list(place.values()), [_setting(x_key, x) for x in xs])
        axes.grid()
        _legend(axes, dict(zip(series, lines, strict=True)))

    return _plot(title, draw)


def labelled_points(
    title: str, x_key: str, y_key: str, points: Mapping[str, tuple[float, float, float, float]]
) -> Plot:
    """A point has an x, a y, and the least and the most that y could be. A dashed line from the
    origin goes through the first, so that the points below it have less y for their x."""

    def draw(axes: Axes) -> None:
        drawn: dict[str, Any] = {}
        for index, (name, (x, y, least, most)) in enumerate(points.items()):
            style: dict[str, Any] = {"marker": _MARKERS[index % len(_MARKERS)], "linestyle": ""}
            style["color"] = SERIES[index % len(SERIES)]
            axes.errorbar(x, y, [[y - least], [most - y]], capsize=2, linewidth=1, **style)
            (drawn[name],) = axes.plot(x, y, **style)
        xs, ys, _, tops = zip(*points.values(), strict=True)
        right = 1.08 * max(xs)
        (drawn[f"as good a buy as\n{next(iter(points))}"],) = axes.plot(
            [0, right], [0, right * ys[0] / xs[0]], "--", color="#888", linewidth=0.8, zorder=1
        )
        axes.set(xlim=(0, right), ylim=(0, 1.08 * max(tops)))
        _name_axis(axes.xaxis, x_key)
        _name_axis(axes.yaxis, y_key)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid()
        _legend(axes, drawn)

    return _plot(title, draw)


def stacked_bars(
    title: str,
    key: str,
    bars: Mapping[str, Mapping[str, float]],
    bounds: Mapping[str, float] = {},
    *,
    legend: bool = True,
) -> Plot:
    """A bar for each name, of its parts. `bounds` are marked on the bars of the same names."""
    parts = list(dict.fromkeys(part for bar in bars.values() for part in bar))
    colours = colours_of(parts)

    def draw(axes: Axes) -> None:
        rows, ends = np.arange(len(bars)), np.zeros(len(bars))
        drawn: dict[str, Any] = {}
        for part in parts:
            widths = np.array([bar.get(part, 0) for bar in bars.values()])
            drawn[label(part)] = axes.barh(rows, widths, 0.6, left=ends, color=colours[part])
            ends = ends + widths
        for row, (name, end) in enumerate(zip(bars, ends, strict=True)):
            text = quantity(key, float(end)) if bars[name] else "not run"
            axes.text(end + 0.015 * ends.max(), row, text, va="center")
            if name in bounds:
                (drawn["lower bound"],) = axes.plot(
                    bounds[name], row, "D", markersize=6, color="white", markeredgecolor="black"
                )
        axes.set_yticks(rows, list(map(printable, bars)))
        axes.set(xlim=(0, 1.2 * ends.max()), ylim=(len(bars) - 0.4, -0.6))
        _name_axis(axes.xaxis, key)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if legend:
            _legend(axes, drawn)

    return _plot(title, draw, max(1.2 + 0.3 * len(bars), 1 + 0.21 * len(parts)))


def stacked_steps(
    title: str,
    x_key: str,
    y_key: str,
    edges: ArrayLike,
    layers: Mapping[tuple[str, str], ArrayLike],
    levels: Mapping[str, float],
) -> Plot:
    """A layer has a name and a colour, and a height between each two `edges`."""

    def draw(axes: Axes) -> None:
        drawn: dict[str, Any] = {}
        top: Any = 0
        for (name, colour), heights in layers.items():
            bottom, top = top, np.add(top, heights)
            drawn[name] = axes.stairs(top, edges, baseline=bottom, fill=True, color=colour, lw=0)
        drawn = dict(reversed(drawn.items()))
        for name, level in levels.items():
            drawn[name] = axes.axhline(level, color="black", linestyle="--", linewidth=0.8)
        axes.margins(x=0)
        axes.set_ylim(0, 1.05 * max(top.max(), *levels.values()))
        _name_axis(axes.xaxis, x_key)
        _name_axis(axes.yaxis, y_key)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=not unit_of(x_key)))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 10]))
        _legend(axes, drawn)

    return _plot(title, draw, 2.6, is_wide=True)


def winner_map(
    title: str,
    settings: Mapping[str, Sequence[Any]],
    designs: Sequence[str],
    panels: Mapping[str, Mapping[tuple[Any, Any], tuple[str, str]]],
) -> Plot:
    """`settings` names the columns, then the rows. A panel's cell holds a design and a text."""
    xs, ys = settings.values()
    colours = dict(zip(designs, itertools.cycle(SERIES)))
    across = max(1, min(len(panels), _MOST_CELLS_ACROSS // len(xs)))
    down = math.ceil(len(panels) / across)
    width_inches = max(_WIDTH_INCHES, 1 + across * (0.2 + 0.58 * len(xs)))
    with _drawing(width_inches, 0.8 + down * (0.8 + 0.36 * len(ys))) as figure:
        figure.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=10)
        for number, (name, cells) in enumerate(panels.items()):
            axes = figure.add_subplot(down, across, number + 1)
            axes.set_title(name, fontweight="normal", fontsize=9)
            for (x, y), (design, text) in cells.items():
                left, bottom, colour = xs.index(x), ys.index(y), colours[design]
                axes.bar(left, 1, 1, bottom, align="edge", color=colour, edgecolor="white")
                ink = "white" if np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) < 0.5 else "black"
                axes.text(left + 0.5, bottom + 0.5, text, ha="center", va="center", color=ink)
            _name_cells(axes, settings)
            if number % across:
                axes.set(yticks=[], ylabel="")
        patches = [Patch(color=colour) for colour in colours.values()]
        figure.legend(
            patches, list(colours), loc="outside lower center", ncols=min(len(colours), 4)
        )
        return Plot(title, _svg(figure), is_wide=width_inches > _WIDTH_INCHES)


def heat_map(
    title: str, key: str, settings: Mapping[str, Sequence[Any]], cells: Sequence[Sequence[float]]
) -> Plot:
    """`settings` names the columns, then the rows. A missing cell is NaN."""
    _, ys = settings.values()
    values = np.ma.masked_invalid(np.array(cells, float))
    shade = (LogNorm if _spans_widely(values.compressed().tolist()) else Normalize)()

    def draw(axes: Axes) -> None:
        axes.pcolormesh(values, cmap="Blues", norm=shade, edgecolors="white", linewidth=1)
        for (row, column), value in np.ma.ndenumerate(values):
            ink = "white" if shade(value) > 0.6 else "black"
            text = scaled(value, unit_of(key)) if unit_of(key) or value > 999 else f"{value:.3g}"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=ink)
        _name_cells(axes, settings)

    return _plot(title, draw, max(2.4, 1 + 0.3 * len(ys)))


def _name_cells(axes: Axes, settings: Mapping[str, Sequence[Any]]) -> None:
    for axis, (key, values) in zip((axes.xaxis, axes.yaxis), settings.items(), strict=True):
        axis.set_ticks(np.arange(len(values)) + 0.5, [_setting(key, each) for each in values])
        axis.set_label_text(label(key))
        axis.set_view_interval(0, len(values), ignore=True)
    axes.spines[:].set_visible(False)


def _setting(key: str, value: Any) -> str:
    """A tick's text. Large round numbers are short, so that neighbours do not touch."""
    is_round = type(value) is int and value >= 10_000 and float(f"{value:.2e}") == value
    return scaled(value, unit_of(key)) if is_round else quantity(key, value)


def _legend(axes: Axes, entries: Mapping[str, Any]) -> None:
    # The texts are set afterwards, since Matplotlib before 3.10 drops a name that starts with `_`.
    blanks = ["name"] * len(entries)
    legend = axes.legend(list(entries.values()), blanks, loc="upper left", bbox_to_anchor=(1, 1))
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set_text(name)


def _least_gap(values: ArrayLike) -> float:
    """The distance between the two nearest values, as a share of their whole range."""
    gaps = np.diff(np.unique(np.asarray(values, float)))
    return float(gaps.min() / gaps.sum()) if len(gaps) else 1


def _widest(key: str, values: Sequence[Any]) -> int:
    return max(len(_setting(key, each)) for each in values)


def _spans_widely(values: Sequence[float], span: float = _LOG_SCALE_SPAN) -> bool:
    return min(values) > 0 and max(values) >= span * min(values)


def _name_axis(axis: Axis, key: str) -> None:
    def tick(value: float, _: int) -> str:
        if key == "price_usd":
            return quantity(key, value)
        if value and (unit_of(key) or abs(value) >= 10_000):
            return scaled(value, unit_of(key))
        return f"{100 * value:g}%" if key.endswith("_share") else f"{value:g}"

    axis.set_label_text(label(key))
    axis.set_major_formatter(FuncFormatter(tick))
    axis.set_minor_formatter(NullFormatter())


def _plot(
    title: str, draw: Callable[[Axes], None], height_inches: float = 3.1, *, is_wide: bool = False
) -> Plot:
    with _drawing(_WIDTH_INCHES * (2 if is_wide else 1), height_inches) as figure:
        draw(figure.add_subplot(title=title))
        return Plot(title, _svg(figure), is_wide=is_wide)


@contextmanager
def _drawing(width_inches: float, height_inches: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        yield Figure(figsize=(width_inches, height_inches), layout="constrained")


def _svg(figure: Figure) -> str:
    for each in figure.findobj(Text):
        each.set_text(printable(each.get_text()))  # XML has no place for control characters
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
