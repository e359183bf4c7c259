"""Figures as SVG, drawn without pyplot, so that the user's own plots and settings are untouched."""

import io
import warnings
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib import ticker

from ccopt.reports.blocks import Figure, Network, Series
from ccopt.reports.formats import number, percent, printable, shorten
from ccopt.reports.network import draw_network

_COLOURS = ("#1f5fa8", "#d9730d", "#2b8550", "#8a55b5", "#b83a4b", "#6b7480")
_LAYERS = (
    *("#3f6fa8", "#e39a45", "#5aa576", "#9a77bd", "#cf6670"),
    *("#66b9c9", "#d9c64f", "#9a7b63", "#a3acb8"),
)
_MARK_LINES = ((0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)))
_LABEL_LENGTH = 26
_MAX_LABELS = 30
_STYLE: Any = {
    "text.parse_math": False,  # Names may hold dollar signs.
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "ccopt",
    "font.family": ["sans-serif"],
    "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b95a1",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "xtick.color": "#55606e",
    "ytick.color": "#55606e",
    "legend.frameon": False,
    "legend.fontsize": 9.5,
}


def draw(figure: Figure | Network) -> bytes:
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = matplotlib.figure.Figure()
        if isinstance(figure, Network):
            _legend(canvas, draw_network(canvas, figure), "upper left", 5)
        else:
            _fill(canvas, figure)
        output = io.BytesIO()
        canvas.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return output.getvalue()


def _fill(canvas: Any, figure: Figure) -> None:
    """Categories run down the side, where long names fit. That swaps the two axes."""
    categories = list(
        dict.fromkeys(x for series in figure.series if series.is_categorical for x in series.x)
    )
    height = min(max(3.9 if figure.is_wide else 3.3, 1.3 + 0.2 * len(categories)), 7)
    canvas.set(size_inches=(8.9 if figure.is_wide else 4.9, height), layout_engine="constrained")
    axes = canvas.add_subplot()
    x_axis, y_axis = (axes.yaxis, axes.xaxis) if categories else (axes.xaxis, axes.yaxis)
    is_crowded = sum(len(series.x) for series in figure.series if series.style == "points") > 30
    legend = _plot_periods(axes, figure)
    for rank, series in enumerate(s for s in figure.series if s.style not in ("stack", "steps")):
        colour = _COLOURS[rank % len(_COLOURS)]
        if categories:
            handle = _plot_categories(axes, figure, series, categories, colour)
        else:
            handle = _plot_numbers(axes, series, colour, is_crowded)
        legend.append((handle, series.label))
    for rank, mark in enumerate(figure.marks):
        line = axes.axvline if (mark.axis == "x") != bool(categories) else axes.axhline
        dashes = _MARK_LINES[rank % len(_MARK_LINES)]
        legend.append((line(mark.value, color="#39424e", lw=1.1, ls=dashes), mark.label))

    y_axis.set_label_text(_label(figure.y_label, 56))
    _scale(y_axis, figure.log_y, figure.percent == "y")
    if categories:
        step = -(-len(categories) // _MAX_LABELS)
        labels = [_label(name, _LABEL_LENGTH) for name in categories[::step]]
        x_axis.set_ticks(range(0, len(categories), step), labels)
        x_axis.grid(False)
        axes.set_ylim(len(categories) - 0.4, -0.6)
    else:
        x_axis.set_label_text(_label(figure.x_label, 56))
        _scale(x_axis, figure.log_x, figure.percent == "x")
    if figure.ticks:
        fitting = (90 if figure.is_wide else 45) // (min(max(map(len, figure.ticks)), 20) + 2)
        step = -(-len(figure.ticks) // fitting)
        labels = [_label(name, 20) for name in figure.ticks[::step]]
        x_axis.set_ticks(range(0, len(figure.ticks), step), labels)
    if figure.is_wide:
        _legend(canvas, legend[::-1], "outside right upper", 1)  # In the order of the stack.
    elif len(legend) > 1:
        _legend(canvas, legend, "outside upper left", 2)


def _legend(canvas: Any, entries: list[tuple[Any, str]], place: str, columns: int) -> None:
    if entries:
        handles, labels = [handle for handle, _ in entries], [_label(s, 30) for _, s in entries]
        canvas.legend(handles, labels, loc=place, ncols=columns, borderaxespad=0.1)


def _plot_periods(axes: Any, figure: Figure) -> list[tuple[Any, str]]:
    """The stack, whose negative parts go down from 0, and the steps over it."""
    legend, ends = [], np.zeros((2, 1))
    for rank, series in enumerate(s for s in figure.series if s.style == "stack"):
        y = np.nan_to_num(_finite(series.y))
        y = np.r_[y, y[-1:]]
        starts, ends = ends, ends + np.array([y.clip(min=0), y.clip(max=0)])
        look = {"step": "post", "lw": 0, "color": _LAYERS[rank % len(_LAYERS)]}
        for side in range(1 + bool((y < 0).any())):
            handle = axes.fill_between(np.arange(len(y)), starts[side], ends[side], **look)
        legend.append((handle, series.label))
    for rank, series in enumerate(s for s in figure.series if s.style == "steps"):
        y, dashes = _finite(series.y), ("-", *_MARK_LINES)[rank % (len(_MARK_LINES) + 1)]
        y, look = np.r_[y, y[-1:]], {"where": "post", "lw": 1.5, "color": "#1c2530"}
        legend.append((axes.step(np.arange(len(y)), y, ls=dashes, **look)[0], series.label))
    if legend:
        axes.margins(x=0)
        axes.axhline(0, color="#8b95a1", lw=0.8)
    return legend


def _plot_numbers(axes: Any, series: Series, colour: str, is_crowded: bool) -> Any:
    x, y = np.asarray(series.x, dtype=float), _finite(series.y)
    if series.style == "bars":
        width = np.diff(np.unique(x)).min() if len(np.unique(x)) > 1 else 1.0
        return axes.bar(x, y, 0.92 * width, color=colour, alpha=0.75, yerr=_whiskers(series))
    if series.style == "points":
        size = 3.5 if is_crowded else 7
        return axes.errorbar(x, y, _whiskers(series), fmt="o", ms=size, mew=0, color=colour)
    if series.low is not None and series.high is not None:
        axes.fill_between(
            x, _finite(series.low), _finite(series.high), color=colour, alpha=0.16, lw=0
        )
    dashes = "--" if series.style == "dashed" else "-"
    return axes.plot(x, y, dashes, color=colour, lw=1.8, marker="o" if len(x) == 1 else "")[0]


def _plot_categories(
    axes: Any, figure: Figure, series: Series, categories: list[str], colour: str
) -> Any:
    ranks = {name: rank for rank, name in enumerate(categories)}
    places, values = np.array([ranks[name] for name in series.x], dtype=float), _finite(series.y)
    if series.style != "bars":
        shape = {"points": "o", "line": "-", "dashed": "--"}[series.style]
        return axes.errorbar(values, places, xerr=_whiskers(series), fmt=shape, ms=5, color=colour)
    bars = [other for other in figure.series if other.style == "bars"]
    height = (0.7 if len(categories) > 2 else 0.45) / len(bars)
    places += (bars.index(series) - (len(bars) - 1) / 2) * height
    return axes.barh(
        places, values, height, color=colour, alpha=0.75, xerr=_whiskers(series), ecolor="#39424e"
    )


def _whiskers(series: Series) -> Any:
    if series.low is None or series.high is None:
        return None
    y = _finite(series.y)
    return np.maximum([y - _finite(series.low), _finite(series.high) - y], 0)


def _scale(axis: Any, is_log: bool, is_percent: bool) -> None:
    if is_log and 0 < axis.get_data_interval().max() < np.inf:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        low, high = axis.get_view_interval()
        axis.set_minor_locator(ticker.NullLocator())
        if high < 300 * low:
            steps = (1, 2, 5) if high < 60 * low else (1, 3)
            axis.set_major_locator(ticker.LogLocator(subs=steps))
        else:
            axis.set_major_locator(ticker.LogLocator(numticks=7))
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    show = percent if is_percent else number
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: show(value, 8)))


def _finite(values: Any) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    return np.where(np.isfinite(array), array, np.nan)


def _label(text: str, limit: int) -> str:
    return shorten(printable(text), limit)
