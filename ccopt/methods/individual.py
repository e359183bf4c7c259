"""`joint=False`: split such constraints before the methods see them.

Parts with a closed form become rows of the host. Each other part is a constraint of its own, which
is left out until a decision breaks it. So every solve is a relaxation, and its bound is valid.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.levels import level_rows
from ccopt.methods.method import Method
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.registry import METHODS
from ccopt.methods.settings import Settings
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.program import Decision, Program

Solve = Callable[[Program, Method], Outcome]

_FEW_PARTS = 4  # It costs less to include these than to solve again.
_PADDINGS = (1e-8, 1e-6, 1e-4)  # Margins that a repair tries, in units of a row's magnitude.
_NOT_FOUND = "No decision was found, and none is ruled out."
_NOT_PROVED = "Certified, but not proved best."


def is_individual(chance: Chance) -> bool:
    """At risk 0, rows hold together iff each holds."""
    return chance.parts is not None and chance.risk > 0


def split(program: Program, method: Method) -> Program:
    """An equivalent program whose constraints are joint. Its host may have more rows at the end."""
    if not any(chance.parts for chance in program.chances):
        return program
    whole = _Split(program, method)
    whole.include_all()
    return whole.program()


def solve_by_parts(
    program: Program, settings: Settings, solve: Solve, start: Decision | None, *, plain: bool
) -> Outcome:
    """If `plain`, every part is a constraint of its own from the first."""
    method = settings.method
    if not any(chance.parts for chance in program.chances):
        return solve(program, method)
    model = _Split(program, method, closed=not plain)
    # A search that may use all its time must not spend it on a relaxation.
    may_run_out = method.is_open_ended or program.host.integer.any()
    if plain or model.left_out <= _FEW_PARTS or (may_run_out and settings.time_limit is not None):
        model.include_all()
    elif start is not None:
        model.include(start, cautious=True)
    safe, is_scouted = None, method.is_approximation
    while True:
        outcome = model.solve(solve, method)
        if outcome.status is Status.UNBOUNDED and model.left_out:
            model.include_all()
        elif outcome.decision is None or not model.include(
            outcome.decision, cautious=method.is_approximation
        ):
            return _best_of(outcome, safe, settings.gap)
        elif outcome.interrupted:
            return _best_of(_without_decision(outcome), safe, settings.gap)
        elif not is_scouted:
            safe, is_scouted = _scout(model, solve), True


def _scout(model: "_Split", solve: Solve) -> Decision | None:
    """Find the parts that matter by CVaR, whose solves are quick and whose decision is safe."""
    while model.left_out and (found := model.solve(solve, METHODS["cvar"]).decision):
        if not model.include(found, cautious=False):
            return found
    return None


def _best_of(outcome: Outcome, safe: Decision | None, gap: float) -> Outcome:
    if safe is None or outcome.status is Status.UNBOUNDED:
        return outcome
    if outcome.decision is not None and outcome.decision.objective <= safe.objective + max(
        gap * abs(safe.objective), safe.resolution
    ):
        return outcome
    message = f"{_NOT_PROVED} {_reason(outcome)}".strip()
    return replace(outcome, status=Status.FEASIBLE, decision=safe, message=message)


def _without_decision(outcome: Outcome) -> Outcome:
    message = f"{_NOT_FOUND} {_reason(outcome)}".strip()
    return replace(outcome, status=Status.UNKNOWN, decision=None, message=message)


def _reason(outcome: Outcome) -> str:
    if not outcome.interrupted:
        return ""
    return "Stopped by Ctrl-C." if outcome.cancelled else "Stopped at the time limit."


class _Parts:
    """One individual constraint: its closed forms, and which of its other parts are included."""

    def __init__(self, chance: Chance, method: Method, closed: bool) -> None:
        assert chance.parts is not None
        self.chance, self.closed = chance, level_rows(chance, method.cvar_risk) if closed else None
        self.rows = np.zeros(0, dtype=np.intp) if self.closed is None else self.closed.rows
        self.closed_parts = np.unique(chance.parts.of_row[self.rows])
        self.left_out = np.setdiff1d(np.arange(len(chance.spans)), self.closed_parts)
        self.included: dict[int, Chance] = {}
        self.padding: Floats | float = 0.0
        # Whether the method shares a part's risk out among its rows.
        self._divides = method.cvar_risk is not None and method.cvar_risk(chance) != chance.risk

    def include(self, which: Ints) -> None:
        self.included |= {k: self.chance.part(k) for k in which.tolist()}
        self.left_out = np.setdiff1d(self.left_out, which)

    def broken(self, decision: Decision, cautious: bool) -> Ints:
        """The parts left out that fail; or if `cautious`, that may fail a CVaR approximation."""
        if not len(self.left_out):
            return self.left_out
        chance, (A, b) = self.chance, decision.safe_set(self.chance)
        if not cautious:
            return parts.broken(chance, A, b, self.left_out)
        ball, norms, failing = chance.ball, chance.ball.norms(A), []
        for span in (chance.spans[k] for k in self.left_out):
            sizes = np.ones(span.stop - span.start)
            if not chance.rows.term_counts[span].any():
                sizes = np.where(norms[span] > 0, norms[span], 1.0)
            risk = chance.risk / len(sizes) if self._divides else chance.risk
            slacks = (b[span, None] - A[span] @ chance.samples.values.T) / sizes[:, None]
            tail = ball.tail(slacks.min(axis=0), risk)
            premium = ball.tail_shift(risk) * (norms[span] / sizes).max()
            failing.append(tail.masses @ tail.distances < risk * premium)
        return self.left_out[failing]

    def closed_forms_hold(self, decision: Decision) -> bool:
        """A row of the host is held to fewer digits than a certificate needs."""
        if not len(self.rows):
            return True
        A, b = decision.safe_set(self.chance)
        return not len(parts.broken(self.chance, A, b, self.closed_parts))

    def pad(self, decision: Decision, share: float) -> None:
        chance = replace(self.chance, rows=self.chance.rows.in_units(decision.sizes))
        idle = chance.idle(self.chance.rows.at(decision.x)[0])
        self.padding = (share * chance.magnitudes * ~idle)[self.rows]


class _Split:
    def __init__(self, program: Program, method: Method, *, closed: bool = True) -> None:
        self._program = program
        self._parts = {
            j: _Parts(chance, method, closed)
            for j, chance in enumerate(program.chances)
            if is_individual(chance)
        }

    @property
    def left_out(self) -> int:
        return sum(len(each.left_out) for each in self._parts.values())

    def include_all(self) -> None:
        for each in self._parts.values():
            each.include(each.left_out)

    def include(self, decision: Decision, *, cautious: bool) -> bool:
        """Include the parts that this decision breaks. Returns whether there were any."""
        before = self.left_out
        for each in self._parts.values():
            each.include(each.broken(decision, cautious))
        return self.left_out < before

    def program(self) -> Program:
        host = self._program.host
        chances: list[Chance] = []
        for j, chance in enumerate(self._program.chances):
            is_split = j in self._parts
            chances += (
                self._parts[j].included.values() if is_split else [replace(chance, parts=None)]
            )
        if closed := [(p.closed, p.padding) for p in self._parts.values() if p.closed]:
            lower = np.concatenate([host.row_lower, *(rows.lower + pad for rows, pad in closed)])
            added = len(lower) - len(host.row_lower)
            matrix = sparse.vstack([host.matrix, *(r.matrix for r, _ in closed)], format="csr")
            upper = np.concatenate([host.row_upper, np.full(added, np.inf)])
            host = replace(host, matrix=matrix, row_lower=lower, row_upper=upper)
        return replace(self._program, host=host, chances=tuple(chances))

    def solve(self, solve: Solve, method: Method) -> Outcome:
        """With the parts included so far. Any decision is certified for those and the closed."""
        program, every = self.program(), self._parts.values()
        outcome = solve(program, method)
        if method.is_approximation and not program.chances:
            scope = f'That concerns the "{method.name}" approximation.'
            outcome = replace(outcome, message=f"{outcome.message} {scope}")
        found = outcome.decision
        for share in (*_PADDINGS, None):
            if found is None or all(each.closed_forms_hold(found) for each in every):
                break
            for each in every:
                each.pad(found, share or 0.0)
            found = solve(self.program(), method).decision if share else None
        for each in every:
            each.padding = 0.0
        if found is None:
            return outcome if outcome.decision is None else _without_decision(outcome)
        return replace(outcome, decision=self._restored(found))

    def _restored(self, decision: Decision) -> Decision:
        if (duals := decision.duals) is None:
            return decision
        counts = [len(self._program.host.row_lower), *(len(p.rows) for p in self._parts.values())]
        rows, *closed = np.split(duals.rows, np.cumsum(counts)[:-1])
        prices, solved, merged = iter(closed), iter(duals.chances), []
        for j, chance in enumerate(self._program.chances):
            if (each := self._parts.get(j)) is None:
                merged.append(next(solved))
                continue
            merged.append(np.zeros(chance.size))
            np.subtract.at(merged[-1], each.rows, next(prices))
            for k in each.included:
                merged[-1][chance.spans[k]] = next(solved)
        return replace(decision, duals=replace(duals, rows=rows, chances=tuple(merged)))
