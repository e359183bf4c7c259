"""The statements that the reports on an event and on a model share."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ccopt.data.ball import Wasserstein
from ccopt.data.samples import Samples
from ccopt.postsolve.advice import RadiusAdvice
from ccopt.reports.blocks import Block, Paragraph, Section, Table
from ccopt.reports.formats import listed, number, shorten
from ccopt.reports.records import ConstraintStudy, ModelAdvice

STABLE = (
    "Future outcomes come from the same distribution as the samples. The confidence is about the "
    "risk in the long run, not in each period of a seasonal series."
)
DEPENDENCE = (
    "The samples are in time order. Autocorrelation and unequal weights are allowed for by an "
    "effective sample size, which is itself an estimate."
)
UNSAMPLED = (
    "Only what was sampled is uncertain: every other number is taken as exact, and the future as "
    "like the samples."
)
REFUTED = (
    "The held-out samples fail more often than is allowed, beyond what chance explains. Either the "
    "safety margin is too small, or they are not like the samples of the solve."
)
UNBOUNDED = "The worst case may move a sample anywhere: it knows of no physical limits."
_RANGES_SHOWN = 8
_MAX_DOUBTS = 12
_SOURCE = (
    "The exponent and the expansion are from Yang and Gao, “Wasserstein Regularization for 0-1 "
    "Loss”."
)


def sentence(text: Any) -> str:
    words = str(text).strip()
    return words + "." * (words[-1:] not in ".!?")


def names(constraints: Sequence[ConstraintStudy]) -> str:
    return listed([each.name for each in constraints], 60)


def doubts_of(constraints: Sequence[ConstraintStudy]) -> list[str]:
    """Each doubt once, with the constraints that it concerns."""
    concerned = defaultdict(list)
    for constraint in constraints:
        for doubt in constraint.advice.doubts if constraint.advice else ():
            concerned[doubt].append(constraint)
    if len(constraints) == 1:
        return list(concerned)
    doubts = [f"{names(of)}: {doubt}" for doubt, of in concerned.items()]
    rest = len(doubts) - _MAX_DOUBTS
    return doubts[:_MAX_DOUBTS] + [f"The JSON format lists {rest} more."] * (rest > 0)


def extent(constraint: ConstraintStudy) -> str:
    """Where a constraint at risk 0 holds."""
    ball, event = constraint.ball, constraint.event
    assert event is not None
    is_beyond_reach = np.isinf(event.signed_distances(constraint.samples, ball)).all()
    if (ball.radius and ball.p < np.inf) or (is_beyond_reach and constraint.joint):
        return "on the whole support."
    where = f"within {number(ball.numeric_radius)} of" if ball.radius else "on"
    return f"{where} every sample. Outcomes that lie farther out may break it."


def rule(advice: RadiusAdvice | ModelAdvice) -> str:
    return f"{number(advice.constant)} × n^-{number(advice.exponent)}"


def rule_data(advice: RadiusAdvice | ModelAdvice) -> dict[str, Any]:
    names = ("radius", "constant", "exponent", "n", "regime", "boundary_density", "confidence")
    return {name: getattr(advice, name) for name in names}


def rule_table(advice: RadiusAdvice | ModelAdvice, *more: tuple[str, str, str]) -> Table:
    rows = [
        ("Radius", number(advice.radius), "constant × n^-exponent"),
        ("Exponent", number(advice.exponent), f"follows from p and the regime: {advice.regime}"),
        ("Constant", number(advice.constant), "calibrated on these samples"),
        ("n", f"{advice.n:,.0f}", "independent samples that these are worth"),
        ("g(0)", number(advice.boundary_density), "density of distances at the boundary"),
    ]
    return Table("The rule", ("Term", "Value", "Meaning"), [*rows, *more])


def metric(ball: Wasserstein) -> str:
    scaled = "" if ball.scale is None else ", on scaled coordinates"
    return f"order p = {number(ball.p)}, {number(ball.norm)}-norm{scaled}"


def support(*all_samples: Samples) -> str:
    """What keeps the worst case in, over the coordinates of all these samples."""
    ranges: dict[str, None] = {}
    faces = 0
    for samples in all_samples:
        if (own := samples.support) is not None:
            faces += len(own.limits)
            for k in np.flatnonzero(np.isfinite(own.lower) | np.isfinite(own.upper)):
                ranges[_range(samples.labels[k], own.lower[k], own.upper[k])] = None
    if not (ranges or faces):
        return UNBOUNDED
    parts = list(ranges)[:_RANGES_SHOWN]
    if len(ranges) > len(parts):
        parts.append(f"{len(ranges) - len(parts):,} more bounded")
    if faces:
        parts.append(f"{faces:,} limit{'s' * (faces > 1)} on several coordinates together")
    return f"No outcome leaves the support, nor does the worst case: {'; '.join(parts)}."


def support_data(samples: Samples) -> dict[str, Any] | None:
    """The points z with `lower <= z <= upper` and `A @ z <= b`."""
    if (own := samples.support) is None:
        return None
    arrays = {"lower": own.lower, "upper": own.upper, "A": own.matrix, "b": own.limits}
    labels = {"columns": [str(label) for label in samples.labels]}
    return labels | {name: (array + 0.0).tolist() for name, array in arrays.items()}


def _range(label: Any, lower: float, upper: float) -> str:
    name, low, high = shorten(str(label), 60), f"{lower:z.6g}", f"{upper:z.6g}"
    with suppress(ValueError):
        float(name)  # Such a label would read as a bound.
        name = f"column {name}"
    if lower == upper:
        return f"{name} = {low}"
    if upper == np.inf:
        return f"{name} ≥ {low}"
    return f"{low} ≤ " * bool(lower > -np.inf) + f"{name} ≤ {high}"


def units(ball: Wasserstein) -> str:
    return "in the units of the samples" if ball.scale is None else "in units of the scale"


def assumptions_section(
    assumptions: Sequence[str], doubts: Sequence[str], *, is_checked: bool = True
) -> Section:
    blocks: list[Block] = [Paragraph(f"{k}. {text}") for k, text in enumerate(assumptions, 1)]
    blocks += [Paragraph(doubt, "warning") for doubt in doubts]
    if is_checked and not doubts:
        blocks.append(Paragraph("The checks on these samples put none of this in doubt.", "good"))
    return Section("Assumptions, and what the data put in doubt", [*blocks, Paragraph(_SOURCE)])
