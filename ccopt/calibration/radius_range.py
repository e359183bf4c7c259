"""The ends of the range of radii at which a model has a decision."""

from collections.abc import Callable
from decimal import ROUND_DOWN, Context

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.methods.outcome import Outcome, Status
from ccopt.program.chance import Chance

Solve = Callable[[Floats], Outcome]  # At one radius per calibrated constraint.

BISECTIONS = 10
VAST = 10  # Diameters of the samples.
DIGITS = 4  # Of a radius in a message.


def is_met(outcome: Outcome) -> bool:
    return outcome.decision is not None or outcome.status is Status.UNBOUNDED


def vast_radius(chance: Chance) -> float:
    """A radius beyond any that calibration could ask for: it moves every sample past all others."""
    return VAST * max(chance.ball.diameter, chance.unit)


def largest_radii(
    solve: Solve, top: Floats, lowered: Mask, powers: Floats
) -> tuple[Floats, Outcome]:
    """The largest radii up to `top` that can be met, by one factor on the `lowered` margins.

    Each is solved as a message prints it. If even 0 cannot be met, that solve is returned.
    """

    def attempt(factor: float) -> tuple[Floats, Outcome]:
        radii = printed(np.where(lowered, top * factor**powers, top))
        return radii, solve(radii)

    best = attempt(1.0)
    if is_met(best[1]) or best[1].interrupted:
        return best
    best, low, high = attempt(0.0), 0.0, 1.0
    for _ in range(BISECTIONS):
        if not is_met(best[1]) or best[1].interrupted:
            break
        middle = (low + high) / 2
        tried = attempt(middle)
        if is_met(tried[1]) or tried[1].interrupted:
            best, low = tried, middle
        else:
            high = middle
    return best


def printed(radii: Floats) -> Floats:
    """Rounded down to the digits of a message."""
    context = Context(DIGITS, ROUND_DOWN)
    return np.array([float(context.create_decimal(repr(radius))) for radius in radii.tolist()])
