"""`risk=0` with radius="auto": no samples can show that risk, so the rows hold on the support."""

import math

import numpy as np

from ccopt.data.errors import InputError
from ccopt.program.chance import Chance
from ccopt.program.program import Program


def with_whole_supports(program: Program) -> Program:
    """The program with a radius that reaches the whole support for each such constraint."""
    if not any(chance.risk == 0 and chance.asked.is_auto for chance in program.chances):
        return program
    shared = {measure.shares for measure in program.measures}

    def robust(chance: Chance) -> Chance:
        if chance.risk > 0 or not chance.asked.is_auto:
            return chance
        radius = _diameter(chance)
        # At finite p every positive radius says the same of the rows, and a vast one costs digits.
        if chance.ball.p < math.inf and chance.key not in shared:
            radius = min(radius, chance.unit)
        return chance.with_radius(radius)

    return program.map_chances(robust)


def _diameter(chance: Chance) -> float:
    """A bound on the support's diameter, in the coordinates that the rows see and that can move."""
    ball = chance.ball
    seen = np.flatnonzero(chance.rows.reference.any(axis=0) & (ball.scales > 0))
    widths = np.full(len(seen), np.inf)
    if (support := ball.support) is not None:
        widths = (support.upper - support.lower)[seen]
        if not support.is_box and len(open_ := np.flatnonzero(np.isinf(widths))):
            axes = np.eye(len(ball.scales))[seen[open_]]
            rows = np.arange(len(axes))
            widths[open_] = sum(ball.rises(sign * axes, rows, 0 * rows, np.inf) for sign in (1, -1))
    if np.isinf(widths).any():
        label = chance.samples.labels[seen[np.isinf(widths).argmax()]]
        raise InputError(
            f'{chance.name} has risk=0 and radius="auto", which means the whole support, but '
            f"{label} is unbounded. Either bound it on both sides, with `Uncertain(samples, "
            "bounds=(lower, upper))`; or give a radius: `Wasserstein(radius=0)` holds the rows on "
            "every sample, and `Wasserstein(radius=r, p=math.inf)` within r of each."
        )
    return float(np.linalg.norm(widths / ball.scales[seen], ball.norm)) if len(seen) else 0.0
