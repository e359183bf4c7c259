"""Vectors of radii, with one entry for each calibrated constraint.

The *margin* of a radius is the amount by which it lowers the risk that the samples may show: Yang
and Gao's regularizer. Searches step by factors on the margin, which mean the same for every p.
"""

from collections.abc import Callable, Iterable
from decimal import ROUND_DOWN, Context

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.methods.outcome import Outcome, Status
from ccopt.postsolve.boundary import Regime
from ccopt.program.chance import Chance
from ccopt.program.program import Program

Solve = Callable[[Floats], Outcome]  # At one radius per calibrated constraint.

BISECTIONS = 10  # Finds the margin to 0.1%, about as closely as a message prints a radius.
HUGE_RADIUS = 10  # In diameters of the samples.
DIGITS = 4  # Of a radius in a message.


def auto_positions(program: Program) -> list[int]:
    """The positions of the constraints whose radius is to be calibrated."""
    return [j for j, chance in enumerate(program.chances) if chance.asked.is_auto]


def exponent(chance: Chance) -> float:
    """The radius shrinks as n to minus this power (Yang and Gao, with a zero margin)."""
    return Regime.ZERO_MARGIN.exponent(chance.ball.p)


def powers_of(chances: Iterable[Chance]) -> Floats:
    """The margin that a radius buys grows as radius ** (1 / power)."""
    return np.array([2 * exponent(chance) for chance in chances])


def with_radii(program: Program, radii: Floats) -> Program:
    """The program with these radii, in order, in place of "auto"."""
    remaining = iter(radii.tolist())
    return program.map_chances(lambda c: c.with_radius(next(remaining)) if c.asked.is_auto else c)


def is_feasible(outcome: Outcome) -> bool:
    return outcome.decision is not None or outcome.status is Status.UNBOUNDED


def huge_radius(chance: Chance) -> float:
    """A radius beyond any that calibration could ask for: it moves every sample past all others."""
    return HUGE_RADIUS * max(chance.ball.diameter, chance.unit)


def largest_radii(
    solve: Solve, top: Floats, lowered: Mask, powers: Floats
) -> tuple[Floats, Outcome]:
    """The largest radii up to `top` that are feasible, by one factor on the `lowered` margins.

    Radii are rounded before each solve, so that those in a message are known to be feasible. If
    even 0 is infeasible, that solve is returned.
    """

    def attempt(factor: float) -> tuple[Floats, Outcome]:
        radii = rounded_down(np.where(lowered, top * factor**powers, top))
        return radii, solve(radii)

    best = attempt(1.0)
    if is_feasible(best[1]) or best[1].interrupted:
        return best
    best, low, high = attempt(0.0), 0.0, 1.0
    for _ in range(BISECTIONS):
        if not is_feasible(best[1]) or best[1].interrupted:
            break
        middle = (low + high) / 2
        tried = attempt(middle)
        if is_feasible(tried[1]) or tried[1].interrupted:
            best, low = tried, middle
        else:
            high = middle
    return best


def rounded_down(radii: Floats) -> Floats:
    """Rounded down to the digits of a message."""
    context = Context(DIGITS, ROUND_DOWN)
    return np.array([float(context.create_decimal(repr(radius))) for radius in radii.tolist()])
