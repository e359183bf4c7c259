"""Judging the radii that a user chose against the recommended ones."""

import math
from dataclasses import replace

from ccopt.calibration.calibrate import Calibration
from ccopt.methods.settings import Settings
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.program import Decision, Program
from ccopt.reports.records import ModelAdvice, Verdict

# A radius is about right if it buys between these multiples of the recommended one's margin.
ABOUT_RIGHT = (0.9, 1.5)
SLACK = 2.0  # A constraint does not bind if the decision tolerates this many times its radius.


def judge(
    calibration: Calibration, solved: Program, decision: Decision | None, settings: Settings
) -> Calibration:
    """The calibration, with each advice saying what it makes of the radius in `solved`."""
    judged = {}
    for j, advice in calibration.advice.items():
        if not (chance := solved.chances[j]).asked.is_auto:
            cost = None
            if decision is not None:
                cost = solved.reported(advice.objective) - decision.objective
            advice = replace(advice, used_radius=chance.ball.radius, cost=cost)
            advice = replace(advice, verdict=_verdict(advice, chance, solved, decision, settings))
        judged[j] = advice
    return replace(calibration, advice=judged)


def _verdict(
    advice: ModelAdvice,
    chance: Chance,
    solved: Program,
    decision: Decision | None,
    settings: Settings,
) -> Verdict:
    used = advice.used_radius
    least, most = (advice.radius * factor ** (2 * advice.exponent) for factor in ABOUT_RIGHT)
    tolerated = 0.0  # The approximations always leave room, so there it shows nothing.
    if decision is not None and not settings.method.is_approximation:
        tolerated = parts.tolerated_radius(chance, *decision.safe_set(chance))
    if used < least and tolerated < advice.radius and not advice.negligible:
        return Verdict.TOO_SMALL
    # Rows that have been pushed to the support's edge tolerate any radius.
    is_robust = tolerated == math.inf and chance.ball.support is not None
    binds = tolerated <= SLACK * used or is_robust or solved.host.integer.any()
    saves = advice.cost is None or -advice.cost > settings.gap * abs(advice.objective)
    return Verdict.WASTEFUL if used > most and binds and saves else Verdict.ABOUT_RIGHT
