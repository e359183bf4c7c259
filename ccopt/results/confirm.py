"""Hold an outcome against the audit: repair its decision, or take back what was claimed for it."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ccopt.calibration.holdout import pinned
from ccopt.data.arrays import Floats
from ccopt.data.tolerances import HOST_TOL
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.program.cancellation import hides_digits, may_hide_digits
from ccopt.program.program import Decision, Program
from ccopt.results.audit import Audit, UserModel, audit

_TINY_SHARES = 1e-10, 1e-16  # Of its expected size: the units tried for a costly decision at 0.
_UNPROVED = "Certified, but not proved best: the solver's value of the objective was not exact."
_HIDDEN_DIGITS = (
    "Terms in the model cancel to more digits than a solver keeps. Subtract their common level "
    "from the data, or measure the decisions from it."
)


def confirm(
    model: UserModel, program: Program, outcome: Outcome, settings: Settings
) -> tuple[Outcome, Audit | None]:
    """The outcome as it stands on the user's own model. `settings` has the time that is left."""
    if (first := outcome.decision) is None:
        if outcome.status is not Status.UNKNOWN and may_hide_digits(program.host):
            outcome = Outcome(Status.UNKNOWN, message=f"No decision was found. {_HIDDEN_DIGITS}")
        return outcome, None
    audited = audit(model, program, first.x, first.sizes)
    candidates = [(outcome, audited)]
    if not _stands(outcome, first, audited, settings.gap):
        for repaired in _repairs(model, program, outcome, first, settings):
            if (decision := repaired.decision) is None:
                if repaired.status is Status.INFEASIBLE and audited.flaw is not None:
                    return confirm(model, program, repaired, settings)
                continue
            candidates.append((repaired, audit(model, program, decision.x, decision.sizes)))
            if _stands(repaired, first, candidates[-1][1], settings.gap):
                candidates = candidates[-1:]
                break
    outcome, best = min(  # Of equals, the latest repair.
        reversed(candidates),
        key=lambda pair: (pair[1].flaw is not None, pair[1].needs_digits, pair[1].objective),
    )
    assert outcome.decision is not None
    if best.flaw is not None:
        remedy = "Write that part in units near 1, or name another solver."
        if hides_digits(program.host, outcome.decision.x, HOST_TOL):
            remedy = _HIDDEN_DIGITS
        message = (
            f"No decision is certified: the solver's best {best.flaw}, and no repair helped. "
            f"{remedy}"
        )
        return replace(
            outcome, status=Status.UNKNOWN, decision=None, bound=None, message=message
        ), None
    assert best.measured is not None
    outcome = replace(outcome, decision=replace(outcome.decision, x=best.measured))
    if hides_digits(program.host, best.measured):
        message = f"Certified, but not proved best. {_HIDDEN_DIGITS}"
        outcome = replace(outcome, status=Status.FEASIBLE, bound=None, message=message)
    return _restated(outcome, best.objective, settings.gap), best


def confirm_tested(
    model: UserModel, program: Program, tested: list[int], outcome: Outcome, settings: Settings
) -> tuple[Outcome, Audit | None]:
    """`confirm` after a holdout test. No repair may move the rows of the `tested` constraints."""
    assert outcome.decision is not None
    found, audited = confirm(model, pinned(program, tested, outcome.decision), outcome, settings)
    if found.decision is not None:
        decision = replace(found.decision, duals=outcome.decision.duals)
        return replace(outcome, decision=decision), audited
    message = (
        "No decision is certified: the one that passed the holdout test is not exact enough for "
        'the model. Write the model in units near 1, or use calibration="folds".'
    )
    return Outcome(Status.UNKNOWN, message=message), None


def _stands(outcome: Outcome, first: Decision, audited: Audit, gap: float) -> bool:
    """Whether the audit leaves the status as it is, and the objective as it was first found."""
    if audited.flaw is not None or audited.needs_digits:
        return False
    claimed = outcome.bound if outcome.status is Status.OPTIMAL else first.objective
    return claimed is not None and _is_within(audited.objective, claimed, first, gap)


def _is_within(objective: float, bound: float, decision: Decision, gap: float) -> bool:
    """With room for rounding between the solver's value and the user's."""
    return replace(decision, objective=objective).is_within(bound, gap * (1 + 1e-3) + 1e-9)


def _repairs(
    model: UserModel, program: Program, outcome: Outcome, first: Decision, settings: Settings
) -> Iterator[Outcome]:
    """Solves in the decision's own units, in which every candidate must pass the audit."""

    def accepts(x: Floats, sizes: Floats) -> bool:
        return audit(model, program, x, sizes).flaw is None

    host = program.host
    if host.integer.any():  # With these held the model is convex, and is solved to more digits.
        lower, upper = (np.where(host.integer, first.x, side) for side in (host.lower, host.upper))
        held = replace(host.without_integers(), lower=lower, upper=upper)
        found = run(
            replace(program, host=held), settings, Workspace(first), like=first.x, accepts=accepts
        )
        if found.decision is not None:
            yield replace(outcome, decision=found.decision)
    yield run(program, settings, Workspace(first), like=first.x, accepts=accepts)
    # A cost of exactly 0 may be one that was too small for its units, and taken for noise.
    if (is_zero := (first.x == 0) & (host.cost != 0) & ~host.integer).any():
        for share in _TINY_SHARES:
            like = np.where(is_zero, share * first.sizes, first.x)
            yield run(program, settings, Workspace(first), like=like, accepts=accepts)


def _restated(outcome: Outcome, objective: float, gap: float) -> Outcome:
    """The outcome with the user's own value of the objective, and only what still follows."""
    assert outcome.decision is not None
    decision = replace(outcome.decision, objective=objective)
    bound = -math.inf if outcome.bound is None else outcome.bound
    bound = -math.inf if bound > objective + decision.resolution else min(bound, objective)
    outcome = replace(outcome, decision=decision, bound=bound if math.isfinite(bound) else None)
    if outcome.status is Status.OPTIMAL and not _is_within(objective, bound, decision, gap):
        return replace(outcome, status=Status.FEASIBLE, message=_UNPROVED)
    return outcome
