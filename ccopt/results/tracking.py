"""Solving a model in which trackers set radii."""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccopt.calibration.calibrate import Calibration
from ccopt.calibration.copies import weighted_count
from ccopt.calibration.density import leading_term, sampling_margin
from ccopt.calibration.radii import is_feasible, largest_radii, powers_of
from ccopt.data.arrays import Floats
from ccopt.data.errors import CcoptWarning, InputError, SampleError
from ccopt.methods.outcome import Outcome
from ccopt.methods.settings import Settings
from ccopt.program.program import Program
from ccopt.results.tracker import RadiusTracker

UNCALIBRATED = (
    "No radius could be calibrated, so the tracker starts from the margin of a fixed event."
)


@dataclass(frozen=True, eq=False)
class Solved:
    """One solve before its audit."""

    program: Program  # With a number or "auto" in place of each tracker.
    calibration: Calibration | None
    solved: Program  # With the radii that were used.
    outcome: Outcome
    tracked: dict[int, tuple[str, float]] = field(default_factory=dict)  # As in `Adviser`.


Solve = Callable[[Program, Settings], Solved]


def trackers_of(program: Program) -> dict[int, RadiusTracker]:
    """By the position of its constraint."""
    found, names = {}, dict[int, str]()
    for j, chance in enumerate(program.chances):
        if not isinstance(tracker := chance.asked.radius, RadiusTracker):
            continue
        if chance.risk == 0:
            raise InputError(
                f"{chance.name} has risk 0, which a RadiusTracker cannot keep: it learns from "
                "failures. Allow a risk above 0, or give the radius as a number."
            )
        if id(tracker) in names:
            raise InputError(
                f"{names[id(tracker)]} and {chance.name} share a RadiusTracker, but each has its "
                "own failures. Give each a tracker; an indexed constraint takes a dict of balls."
            )
        found[j], names[id(tracker)] = tracker, chance.name
    return found


def solve_tracked(
    program: Program, trackers: dict[int, RadiusTracker], settings: Settings, solve: Solve
) -> Solved:
    """Solve at the trackers' radii or, where the model cannot meet them, at the largest it can."""
    began, chances = time.perf_counter(), {j: program.chances[j] for j in trackers}
    terms = {j: leading_term(chance) for j, chance in chances.items()}
    known = {j: own.regularizer for j, own in trackers.items() if own.regularizer is not None}

    def at(radii: dict[int, Any], *, is_last_resort: bool = False) -> Solved:
        by_key = {chances[j].key: radii.get(j, "auto") for j in trackers}
        numeric = program.map_chances(lambda c: c.with_radius(by_key.get(c.key, c.asked.radius)))
        # Where the local search fails, a smaller radius comes sooner than a proof.
        return solve(numeric, replace(settings.left_since(began), thorough=is_last_resort))

    def wanted() -> dict[int, float]:
        return {j: terms[j].radius_for(known[j]) for j in sorted(known)}

    found, notes = None, []
    lapsed: list[int] = []  # The positions whose radius the model cannot meet.
    if new := [j for j in trackers if j not in known]:
        with suppress(SampleError):  # The bound does not rest on the number of samples.
            found = at(wanted(), is_last_resort=True)
        if found is not None and _is_settled(found.outcome):
            known |= {j: float(terms[j](found.solved.chances[j].ball.radius)) for j in new}
        else:
            found, notes = None, [UNCALIBRATED]
            known |= {
                j: sampling_margin(chances[j], weighted_count(chances[j].samples)) for j in new
            }
    if found is None:
        top = np.array([*wanted().values()])
        radii, found = _nearest(
            lambda own: at(
                dict(zip(trackers, own.tolist(), strict=True)), is_last_resort=not own.any()
            ),
            top,
            powers_of(chances.values()),
        )
        lapsed = [j for j, gap in zip(trackers, top - radii, strict=True) if gap > 0]
        lapsed = lapsed if _is_settled(found.outcome) else list(trackers)
    has_decision = found.outcome.decision is not None
    for j, tracker in trackers.items():
        if has_decision or j in lapsed:
            tracker._note_solve(known[j] if has_decision else None, lapsed=j in lapsed)
    notes = notes * has_decision
    for j in lapsed:
        lapse = (
            f"The bound of {chances[j].name}'s tracker has lapsed: the model cannot meet its radius"
        )
        remedy = "Failures may exceed the risk until the model's limits are loosened."
        warnings.warn(f"{lapse}. {remedy}", CcoptWarning, stacklevel=4)
        instead = ", so the largest that it can meet was used" * has_decision
        notes.append(f"{lapse} of {wanted()[j]:.4g}{instead}. {remedy}")
    message = " ".join([found.outcome.message, *notes])
    tracked = {j: (own._state.identity, known[j]) for j, own in trackers.items()}
    return replace(found, outcome=replace(found.outcome, message=message), tracked=tracked)


def _is_settled(outcome: Outcome) -> bool:
    """Whether a smaller radius would be of no use."""
    return is_feasible(outcome) or outcome.interrupted or outcome.solver_failed


def _nearest(
    solve: Callable[[Floats], Solved], top: Floats, powers: Floats
) -> tuple[Floats, Solved]:
    """The largest radii up to `top` that the model can meet, and the solve at them."""
    if _is_settled((first := solve(top)).outcome) or not top.any():
        return top, first
    tried: list[tuple[Floats, Solved]] = []

    def attempt(radii: Floats) -> Outcome:
        tried.append((radii, solve(radii)))
        return tried[-1][1].outcome

    radii, outcome = largest_radii(attempt, top, top > 0, powers)
    for c in range(len(top)) if len(top) > 1 and outcome.decision else ():
        # A radius that the limits do not touch goes back.
        restored = np.where(np.arange(len(top)) == c, top, radii)
        radii = restored if attempt(restored).decision else radii
    return next((each for each in reversed(tried) if each[1].outcome.decision), tried[-1])
