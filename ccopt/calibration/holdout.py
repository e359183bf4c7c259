"""calibration="holdout": fixed-sequence testing, whose confidence is a theorem for any model.

A path of decisions is fitted on the first half of the samples, and tested on the second from the
safest down, until one fails. The path never sees the second half. So an unsafe decision can be
returned only if the first unsafe one passes its Clopper-Pearson test. That takes one given row or
constraint to pass by chance, so they need not share the confidence.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import vstack

from ccopt.calibration.budget import is_open_ended
from ccopt.calibration.copies import sample_sets, weighted_count, without_copies
from ccopt.calibration.density import leading_term, sampling_margin, typical_losses
from ccopt.calibration.folds import hold_out
from ccopt.calibration.order_statistic import is_rounding
from ccopt.calibration.radii import auto_positions, is_feasible, with_radii
from ccopt.calibration.tested import TestedDecision, evidence_of
from ccopt.data.arrays import Floats, Ints
from ccopt.data.errors import SampleError
from ccopt.data.samples import Samples
from ccopt.methods.outcome import Outcome, Status, claim
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.postsolve.intervals import effective_sample_size, samples_needed
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.host import with_rows
from ccopt.program.program import Decision, Program

# The path, in multiples of the regularizer that the test asks of a fixed event. The first must
# pass however much the model overfits. Each step costs a solve, and on average half of it is waste.
COARSE_MARGINS = (16, 7, 4.5, 3.2, 2.3, 1.6, 1.0, 0.5, 0)
FINE_MARGINS = (16, 9, 6.5, 5, 4, 3.3, 2.7, 2.2, 1.8, 1.45, 1.15, 0.85, 0.55, 0.25, 0)
BISECTIONS = 4  # For the safest decision, where the model's limits cut the path short.
SLICES = 5  # A solve that would use all its time gets this part of what is left.
PATH_SHARE = 0.9  # Of the time limit.
ROUNDING = 1e-8  # Taken off the tolerated radius, so that the certificate holds at it.


class Holdout:
    """A program split into a half to fit on and a half to test on.

    Args:
        is_independent: If not, the test counts the second half at its effective size.
        shielded: Whether the rest of the model is kept from the second half too.
    """

    def __init__(self, program: Program, *, is_independent: bool, shielded: bool = True) -> None:
        self.program, self._is_independent = program, is_independent
        self._targets, distinct = auto_positions(program), without_copies(program)
        self._wholes = [distinct.chances[j] for j in self._targets]
        periods: dict[int, slice] = {}
        for whole in self._wholes:
            _require_samples(whole, (weighted_count(whole.samples) + 1) / 2)
            periods.setdefault(whole.samples.count, _second_half(whole.samples))
        self._tests = [
            c.with_samples(_labelled(c.samples).take(periods[c.samples.count]))
            for c in self._wholes
        ]
        fold = hold_out(distinct, periods)
        self._training, self._growth = fold.training, fold.growth
        pairs = zip(sample_sets(distinct), sample_sets(self._training), strict=True)
        self._cuts_others = sum(whole is not own for whole, own in pairs) > len(self._targets)
        if not shielded:
            chances = zip(program.chances, self._training.chances, strict=True)
            self._training = replace(
                program, chances=tuple(own if own.asked.is_auto else c for c, own in chances)
            )
        fitted = [self._training.chances[j] for j in self._targets]
        self._terms = list(map(leading_term, fitted))
        self._margins = [sampling_margin(c, _size(c, is_independent)) for c in fitted]

    @property
    def leaks(self) -> bool:
        """Whether the fit plainly sees test samples, in a set that is not cut at the same place."""
        seen = {id(samples): samples for samples in sample_sets(self._training)}
        held = {id(c.samples): t.samples for c, t in zip(self._wholes, self._tests, strict=True)}
        if len(seen) == 1:
            return False
        return any(_overlaps(tested, list(seen.values())) for tested in held.values())

    def run(self, settings: Settings) -> list[TestedDecision]:
        """The decisions that passed, safest first, and then any solve that ended the path."""
        path = []
        for radii, outcome in self._path(settings):
            path.append(self._tested(radii, outcome))
            for own in path[0].evidence * (len(path) == 1):
                _require_samples(own.chance, min(part.n for part in own.each))
            if not path[-1].passed or outcome.cancelled:
                break
        return path

    def certified(self, tested: TestedDecision, settings: Settings) -> tuple[Floats, Outcome]:
        """The decision in the model on all the samples, and the radii that it tolerates there.

        If other constraints or terms lost samples too, they are solved again on all of theirs. The
        tested rows are then fixed or, failing that, may only loosen, so the test still holds. If
        both are infeasible, there is no decision.
        """
        decision = tested.outcome.decision
        assert decision is not None
        radii = self._tolerated(decision, tested.radii)
        if self._cuts_others:
            solved = with_radii(self.program, radii)
            rest = tuple(c for j, c in enumerate(solved.chances) if j not in self._targets)
            for restricted in (pinned, _no_less_safe):
                held = replace(restricted(solved, self._targets, decision), chances=rest)
                found = run(held, replace(settings, thorough=False), like=decision.x)
                if found.decision is not None or found.interrupted:
                    break
            if found.decision is None:
                return radii, replace(found, status=Status.UNKNOWN, bound=None)
            is_held = held.host.lower == held.host.upper
            x = np.where(is_held, held.host.lower, found.decision.x)
            sizes = np.where(is_held, decision.sizes, found.decision.sizes)
            decision = replace(found.decision, x=x, sizes=sizes, duals=decision.duals)
            radii = self._tolerated(decision, radii)
        return radii, Outcome(Status.FEASIBLE, decision, message=claim(Status.FEASIBLE))

    def _tolerated(self, decision: Decision, fitted: Floats) -> Floats:
        """A term that shares a ball is not priced at more than the radius of the fit."""
        shared = {measure.shares for measure in self.program.measures}
        pairs = zip((self.program.chances[j] for j in self._targets), fitted.tolist(), strict=True)
        return np.array([_tolerated(c, decision, r, at_most=c.key in shared) for c, r in pairs])

    def _path(self, settings: Settings) -> Iterator[tuple[Floats, Outcome]]:
        """Solves on the first half alone, safest first. One without a decision is the last."""
        began, last = time.perf_counter(), None
        is_slow = is_open_ended(self.program, settings)
        if settings.time_limit is not None:
            settings = replace(settings, time_limit=PATH_SHARE * settings.time_limit)

        def solve(margin: float) -> tuple[Floats, Outcome]:
            pairs = zip(self._terms, self._margins, strict=True)
            radii = np.array([term.radius_for(margin * own) for term, own in pairs])
            left = replace(settings.left_since(began), thorough=margin == 0, is_trial=True)
            if is_slow and left.time_limit is not None:
                left = replace(left, time_limit=left.time_limit / SLICES)
            outcome = run(with_radii(self._training, radii), left, Workspace(last))
            return radii / self._growth, outcome

        blocked = None  # The least margin that the model is not known to meet.
        for margin in COARSE_MARGINS if is_slow else FINE_MARGINS:
            fits = [solve(margin)]
            outcome = fits[0][1]
            is_over = outcome.cancelled or (outcome.interrupted and not is_slow) or margin == 0
            if not (is_feasible(outcome) or is_over):
                blocked = None if outcome.interrupted or last is not None else margin
                continue
            if blocked is not None and outcome.decision is not None and not outcome.cancelled:
                low = margin
                for _ in range(BISECTIONS):
                    tried = solve(middle := (low + blocked) / 2)
                    if tried[1].cancelled:
                        yield tried
                        return
                    low, blocked = (middle, blocked) if tried[1].decision else (low, middle)
                    fits = [tried] * bool(tried[1].decision) + fits
            yield from fits
            if is_over or outcome.decision is None:
                return
            last, blocked = outcome.decision, None

    def _tested(self, radii: Floats, outcome: Outcome) -> TestedDecision:
        if (decision := outcome.decision) is None:
            return TestedDecision(radii, outcome)
        fitted, evidence = with_radii(self._training, radii * self._growth), []
        for j, whole, test in zip(self._targets, self._wholes, self._tests, strict=True):
            A, b = decision.safe_set(fitted.chances[j])
            sizes, share = None, weighted_count(test.samples) / weighted_count(whole.samples)
            if not self._is_independent:
                sizes = [
                    share * effective_sample_size(own, whole.samples.weights, risk=whole.risk)
                    for own in parts.margins(whole, A, b)
                ]
            evidence.append(evidence_of(test, A, b, whole.asked.confidence, sizes))
        return TestedDecision(radii, outcome, tuple(evidence))


def pinned(program: Program, positions: list[int], decision: Decision) -> Program:
    """The program in which these constraints' rows must stay as they are at the decision."""
    return _fixed(program, [program.chances[j].rows.columns for j in positions], decision)


def _no_less_safe(program: Program, positions: list[int], decision: Decision) -> Program:
    """The program in which these constraints' rows keep their coefficients, and no limit falls."""
    each = [program.chances[j].rows.widened(program.host.size) for j in positions]
    limits = vstack([rows.rhs_matrix for rows in each], format="csr")
    limits = limits[np.diff(limits.indptr) > 0]
    program = replace(program, host=with_rows(program.host, limits, limits @ decision.x))
    return _fixed(program, [rows.term_matrix.indices for rows in each], decision)


def _fixed(program: Program, columns: list[Ints], decision: Decision) -> Program:
    host = program.host
    is_held = np.isin(np.arange(host.size), np.concatenate(columns))
    lower, upper = (np.where(is_held, decision.x, side) for side in (host.lower, host.upper))
    return replace(program, host=replace(host, lower=lower, upper=upper))


def _tolerated(chance: Chance, decision: Decision, fitted: float, *, at_most: bool) -> float:
    """The radius that the decision tolerates; capped at `fitted` if infinite, or if `at_most`."""
    A, b = decision.safe_set(chance.with_radius(fitted))
    # Without the tolerance in b, which must not pass for a margin.
    b = np.where(A.any(axis=1), chance.rows.at(decision.x)[1], b)
    most = parts.tolerated_radius(chance, A, b) * (1 - ROUNDING)
    if at_most or most == math.inf:
        most = min(most, fitted)
    return 0.0 if is_rounding(most, chance) else most


def _size(chance: Chance, is_independent: bool) -> float:
    """The samples' effective size, before there is a decision to find it by."""
    each = () if is_independent else typical_losses(chance)
    sizes = [effective_sample_size(-own, chance.samples.weights, risk=chance.risk) for own in each]
    return float(np.median(sizes)) if sizes else weighted_count(chance.samples)


def _second_half(samples: Samples) -> slice:
    """By weight. Of an odd number of equal samples, it has the middle one."""
    first = np.searchsorted(np.cumsum(samples.masses), 0.5 + 1e-9)
    weighted = np.flatnonzero(samples.masses)
    return slice(int(np.clip(first, weighted[0] + 1, weighted[-1])), samples.count)


def _labelled(samples: Samples) -> Samples:
    return (
        samples if samples.index is not None else replace(samples, index=np.arange(samples.count))
    )


def _overlaps(tested: Samples, seen: list[Samples]) -> bool:
    """Whether values of a continuous coordinate recur, which is no matter of chance."""
    ordered = np.sort(tested.values, axis=0)
    values = ordered[:, (np.diff(ordered, axis=0) != 0).all(axis=0)]
    return any(np.count_nonzero(np.isin(values, own.values)) > len(values) / 10 for own in seen)


def _require_samples(chance: Chance, n: float) -> None:
    """Raise if not even a decision that never fails could pass on `n` independent test samples."""
    needed, confidence = (
        samples_needed(chance.risk, chance.asked.confidence),
        chance.asked.confidence,
    )
    if n < needed or np.count_nonzero(chance.samples.masses) < 2:
        raise SampleError(
            f'{chance.name}: calibration="holdout" tests on half of the samples, which count as '
            f"{math.floor(n)} independent ones. Risk {chance.risk:g} at confidence "
            f"{confidence:g} takes {needed}. Provide at least {2 * needed - 1} independent samples "
            "in all, or set the radius yourself with Wasserstein(radius=...)."
        )
