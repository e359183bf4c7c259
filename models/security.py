"""Solve a dispatch under outages, with rows for only the pairs of line and outage that matter.

A grid of 1,354 buses has millions of pairs. After each solve all of them are checked, and those
that would raise the worst-case risk are added. So the risk reported is that under every outage.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import cvxpy as cp
import numpy as np
import pandas as pd

import ccopt

from .farms import CappedFarms
from .grid import NEGLIGIBLE_MW, Floats
from .limits import Flowgates
from .outages import Flows, Outages, Pairs, largest

UNSURVIVABLE = "no dispatch survives it"
AT_THIS_RISK = "no dispatch was found that survives it at this risk"
IN_CONFLICT = "a dispatch survives it, but none was found that survives the others too"
_SAME_RISK = 1e-9
_OVERLOAD_MW = 1e-4


class Securable(Protocol):
    wind: CappedFarms
    capped_errors: pd.DataFrame | None
    bounds: tuple[Floats, Floats] | None

    def problem_with(self, gates: Flowgates, overload: Any = 0) -> cp.Problem: ...
    def solved_flows(self) -> Flows: ...


Solve = Callable[[cp.Problem], ccopt.Result]


def secure(model: Securable, outages: Outages, solve: Solve) -> tuple[ccopt.Result, Outages]:
    """A decision under every outage that can be held, and the outages as it leaves them."""
    survivable: set[int] = set()
    while True:
        result, outages = _generate(model, outages, solve)
        if result.objective is not None or result.interrupted or not len(outages.watched):
            return result, outages
        suspects = _suspects(model, outages, solve)
        if not suspects:
            return result, outages
        failed = False
        for outage in sorted(set(suspects) - survivable):
            others = np.arange(len(outages.lost)) != outage
            alone, tried = _generate(model, outages.without(others, "untried"), solve)
            if alone.interrupted:
                return replace(result, interrupted=True), outages
            if alone.objective is None:
                is_proved = model.capped_errors is None and alone.status == "infeasible"
                reason = UNSURVIVABLE if is_proved else AT_THIS_RISK
                outages, failed = outages.without(outage, reason), True
            else:
                outages = outages.watching(tried.watched)
                survivable.add(outage)
        if not failed:
            outages = outages.without(suspects[0], IN_CONFLICT)


def _generate(model: Securable, outages: Outages, solve: Solve) -> tuple[ccopt.Result, Outages]:
    while True:
        result = solve(model.problem_with(outages.gates(outages.watched)))
        if result.objective is None:
            return result, outages
        flows = model.solved_flows()
        missed = _overloaded(outages, flows)
        if not len(missed) and model.capped_errors is not None:
            missed = _at_risk(model, outages, flows, result["limits"])
        if not len(missed):
            return result, outages
        outages = outages.watching(missed)


def _suspects(model: Securable, outages: Outages, solve: Solve) -> list[int]:
    """The outages under which the least total overload has some, the largest first. Where the
    search shows none, all that have rows are suspect, unless it fails on the intact grid too."""
    watched, owners = np.unique(outages.outage_of(outages.watched), return_inverse=True)
    overload: Any = cp.Variable(len(watched), nonneg=True)
    elastic = model.problem_with(outages.gates(outages.watched), overload[owners])
    result = solve(cp.Problem(cp.Minimize(cp.sum(overload)), elastic.constraints))
    if result.objective is None and result.status != "infeasible" and not result.interrupted:
        result = solve(model.problem_with(outages.gates(outages.watched[:0])))
        overload.value = np.zeros(len(watched))
    if result.objective is None or result.interrupted:
        return []
    order = np.argsort(-overload.value, kind="stable")
    overloaded = watched[order][overload.value[order] > _OVERLOAD_MW]
    return list(overloaded if len(overloaded) else watched)


def _overloaded(outages: Outages, flows: Flows) -> Pairs:
    """Pairs to watch, if the schedule itself overloads one that is not watched."""
    pairs = np.setdiff1d(outages.threatened(flows.scheduled, flows.scheduled), outages.watched)
    return _worst_by_line(outages, pairs, -flows.through(outages.gates(pairs))[1])


def _at_risk(model: Securable, outages: Outages, flows: Flows, limits: Any) -> Pairs:
    """Pairs to watch, if those that are not watched would raise the worst-case risk."""
    # The constraint's event and ball measure errors from the forecast, not from the schedule.
    offset = model.wind.offset
    assert model.capped_errors is not None
    errors = model.capped_errors - offset
    flows = Flows(flows.scheduled + flows.per_error @ offset, flows.per_error)
    ball, samples = limits.ball, errors.to_numpy()
    if limits.joint:
        # A pair counts if it fails nearer to a safe sample than the worst case moves that sample.
        worst = ccopt.worst_case(limits.event, errors, ball)
        is_safe = worst.distances >= 0
        samples = samples[is_safe]
        reach = np.minimum(worst.distances, worst.reach if ball.radius else 0)[is_safe]
    else:
        # A row whose samples are all this far from it has less risk than the riskiest.
        share = limits.worst_case_risk ** (1 / ball.p)
        reach = np.full(
            len(samples), ball.radius / share if share else np.inf if ball.radius else 0
        )
    scales = ball.scales(errors.shape[1], errors.columns)
    lower, upper = (side - offset for side in model.bounds or (-np.inf, np.inf))

    def highest(A: Floats) -> Floats:
        """At least each row's value within reach of a sample, under any of the norms."""
        in_box = (A * np.where(A > 0, upper, np.where(A < 0, lower, 0))).sum(axis=1)
        if np.isinf(reach).any():
            return in_box
        return np.minimum(in_box, largest(np.c_[A, abs(A) @ scales], np.c_[samples, reach]))

    ranges = (flows.scheduled + sign * highest(sign * flows.per_error) for sign in (-1, 1))
    pairs = np.setdiff1d(outages.threatened(*ranges), outages.watched)
    A, b = flows.through(outages.gates(pairs))
    excess = highest(A) - b
    is_near = excess > NEGLIGIBLE_MW
    pairs, A, b, excess = pairs[is_near], A[is_near], b[is_near], excess[is_near]
    if limits.joint:
        events = [(np.r_[limits.event.A, A], np.r_[limits.event.b, b])] if len(pairs) else []
    else:
        events = [(A[[row]], b[[row]]) for row in np.argsort(-excess)]
    risks = (ccopt.worst_case(ccopt.LinearEvent(*rows), errors, ball).risk for rows in events)
    if any(risk > limits.worst_case_risk + _SAME_RISK for risk in risks):
        return _worst_by_line(outages, pairs, excess)
    return pairs[:0]


def _worst_by_line(outages: Outages, pairs: Pairs, excess: Floats) -> Pairs:
    """For each line and direction, the pair of the largest excess. The rest mostly follow it."""
    order = np.argsort(-excess, kind="stable")
    return pairs[order][np.unique(outages.side_of(pairs[order]), return_index=True)[1]]
