"""The plots that show the radius at work on one event, whether fixed or solved for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ccopt.postsolve.curve import Curve
from ccopt.postsolve.expansion import LeadingTerm
from ccopt.postsolve.worst_case import WorstCase
from ccopt.reports.blocks import Figure, Mark, Series
from ccopt.reports.formats import number, percent, quoted

MAX_POINTS = 500  # Of each kind in a scatter plot, which keeps the page small.
MAX_BARS = 12


class Rate(NamedTuple):
    label: str
    risk: float
    lower: float
    upper: float


def regularizer_figure(curve: Curve, term: LeadingTerm | None, radius: float) -> Figure:
    radii = radius * (np.linspace(0, 3, 121) if curve.p == math.inf else np.geomspace(0.02, 20, 90))
    exact = float(curve.regularizer(radius))
    series = [Series("Exact", radii, curve.regularizer(radii))]
    caption = f"At this radius the worst case adds {percent(exact)} to the risk in the samples."
    if term is None:
        caption += " The expansion needs a boundary density, which these samples do not give."
    else:
        series.append(Series("Expansion", radii, term(radii), "dashed"))
        caption += f" The expansion, {term.formula}, gives {percent(float(term(radius)))}."
    return Figure(
        "The regularizer and its expansion",
        caption,
        "Radius",
        "Risk added by the worst case",
        series,
        [Mark(f"Radius {number(radius)}", "x", radius)],
        log_x=curve.p < math.inf,
        percent="y",
    )


def distance_figure(case: WorstCase, term: LeadingTerm | None) -> Figure:
    finite = np.isfinite(case.distances)
    distances, masses = case.distances[finite], case.samples.masses[finite]
    # A heavy tail would otherwise squeeze the boundary into one bar.
    low, high = np.quantile(distances, [0.002, 0.99])
    low, high = min(low, 0), max(high, 0)
    width = (high - low or 1.0) / min(max(math.isqrt(len(distances)), 10), 40)
    edges = width * np.arange(math.floor(low / width), math.floor(high / width) + 2)
    heights = np.histogram(distances, edges, weights=masses)[0] / width
    centres = edges[:-1] + width / 2
    series = [
        Series(label, centres[side], heights[side], "bars")
        for label, side in (("Safe", centres > 0), ("Failed", centres < 0))
        if side.any()
    ]
    marks = []
    caption = f"{percent(1 - case.nominal_probability)} of the samples lie beyond the boundary."
    if beyond := case.samples.masses[case.distances == math.inf].sum():
        caption += f" {percent(beyond)} cannot be moved to failure, and are not shown."
    if term is not None and 0 < term.margin < math.inf:
        marks.append(Mark(f"Margin {number(term.margin)}", "x", term.margin))
        caption += f" No safe sample is nearer to it than {number(term.margin)}."
    elif term is not None and term.margin == 0:
        marks.append(Mark(f"g(0) = {number(term.density, 3)}", "y", term.density))
        caption += (
            f" The density just inside it, g(0), is {number(term.density, 3)}: the higher that is, "
            "the more a given radius does."
        )
    if (is_off := distances < edges[0]).any():
        caption += (
            f" The plot leaves out the {is_off.sum():,} worst of the failures, which reach "
            f"{number(distances.min(), 3)}."
        )
    return Figure(
        "Distances to the boundary", caption, "Distance to failure", "Density", series, marks
    )


def sample_size_figure(radius: float, n: float, exponent: float) -> Figure:
    ratios = np.geomspace(0.1, 100, 31)
    caption = (
        f"With four times the data, the rule gives {number(radius * 4**-exponent)}. "
        f"A 1/√n rule through the same point gives {number(radius / 2)}."
    )
    return Figure(
        "The radius for other sample sizes",
        caption,
        "Effective sample size n",
        "Radius",
        [
            Series(f"This rule, n^-{number(exponent, 3)}", n * ratios, radius * ratios**-exponent),
            Series("1/√n rule", n * ratios, radius * ratios**-0.5, "dashed"),
            Series("These samples", [n], [radius], "points"),
        ],
        log_x=True,
        log_y=True,
    )


def moved_figure(case: WorstCase) -> Figure:
    shown = np.isfinite(case.distances) & (case.samples.masses > 0)
    is_moved = np.zeros(len(shown), dtype=bool)
    is_moved[case.moved] = True
    is_safe = (case.distances >= 0) & ~is_moved
    # Only the nearer samples are of interest, and the rest would flatten them.
    near = np.quantile(case.distances[shown], min(3 * case.risk + 0.15, 1), method="higher")
    shown &= is_moved | (np.abs(case.distances) <= abs(near))
    kinds = {"Stays safe": is_safe, "Failed already": case.distances < 0}
    series, is_thinned = [], False
    for label, chosen in (kinds | {"Moved to failure": is_moved}).items():
        rows = np.flatnonzero(chosen & shown)
        is_thinned |= len(rows) > MAX_POINTS
        rows = rows[:: len(rows) // (MAX_POINTS + 1) + 1]
        series.append(Series(label, rows + 1, case.distances[rows], "points"))
    caption = f"The worst case moves {len(case.moved):,} of {case.samples.count:,} samples"
    if len(case.moved):
        caption += f" to the boundary, from at most {number(case.distances[case.moved[-1]])} away"
    if len(case.event.names) > 1 and case.by_row:
        caption += f", most often to {quoted(next(iter(case.by_row)), 80)}"
    caption += (
        f". The plot shows {'a selection of ' * is_thinned}the samples nearest to the boundary."
    )
    return Figure(
        "The samples that the worst case moves",
        caption,
        "Sample, in order",
        "Distance to failure",
        series,
        [Mark("Boundary", "y", 0.0)],
    )


def risk_figure(title: str, kind: str, rates: Sequence[Rate], mark: Mark, whiskers: str) -> Figure:
    """Failure rates by period, fold or row. Of many, the highest."""
    highest = sorted(rates, key=lambda rate: -rate.risk)
    worst = highest[0]
    caption = f"No {kind} has a failure."
    if worst.risk > 0:
        caption = f"The highest is {percent(worst.risk)}, for {quoted(worst.label, 80)}."
    if len(rates) > MAX_BARS:
        caption += f" The plot shows the highest {MAX_BARS} of {len(rates):,}."
        rates = highest[:MAX_BARS]
    labels, risks, lower, upper = zip(*rates, strict=True)
    series = Series("Failure rate", labels, risks, "bars", lower, upper)
    caption += f" Whiskers are {whiskers}."
    return Figure(title, caption, kind, "Failure rate", [series], [mark], percent="y")


def ball_figures(case: WorstCase, curve: Curve, term: LeadingTerm | None) -> list[Figure]:
    """Those of the three plots of the worst case that have something to show."""
    if not np.isfinite(case.distances[case.samples.masses > 0]).any():
        return []
    distances = distance_figure(case, term)
    if case.ball.numeric_radius == 0:
        return [distances]
    return [
        regularizer_figure(curve, term, case.ball.numeric_radius),
        distances,
        moved_figure(case),
    ]
