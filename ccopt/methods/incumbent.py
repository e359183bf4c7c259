"""The best certified decision and the best bound so far: the only way to a status."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.tolerances import ABSOLUTE_GAP, PADDINGS
from ccopt.formulations.formulation import Formulation
from ccopt.methods.certificate import satisfies_host, tidied
from ccopt.methods.outcome import Outcome, Status, claim, stop_reason
from ccopt.methods.row_generator import RowGenerator
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.program.lattice import Lattice
from ccopt.program.program import Decision, Duals, Program
from ccopt.program.worst_means import worst_mean
from ccopt.solvers.clock import Clock
from ccopt.solvers.interface import Ending, Solution

_NOISES = (1e-8, 1e-12, 0.0, 1e-5)  # What `tidied` tries to remove, in turn.


@dataclass(frozen=True, eq=False)
class Start:
    """A point to search from, which need not be feasible."""

    x: Floats
    novelty: Callable[[], float]  # How much the model has changed since, from 0 to 1.


class Incumbent:
    """The best decision and bound of one solve. Methods read its fields, and never write them."""

    def __init__(
        self,
        program: Program,
        settings: Settings,
        clock: Clock,
        workspace: Workspace,
        start: Start | None = None,
        accepts: Callable[[Floats], bool] | None = None,
    ) -> None:
        """`accepts` is a further test for decisions that pass the certificate."""
        self.program, self.settings, self.clock = program, settings, clock
        self.start, self._workspace, self._accepts = start, workspace, accepts
        workspace.begin()
        self.best: Decision | None = None
        self.bound = -math.inf  # inf once the model is proved infeasible.
        self.unbounded = False
        self.stage = settings.method.name
        self._remark = ""  # Why it stopped short, if it did.
        self._costs = Lattice.of_cost(program.host)  # What a decision can cost, if that is known.
        self._generators: list[RowGenerator] = []
        self._rejected: Floats | None = None  # The last point that no repair could certify.

    @property
    def point(self) -> Floats | None:
        """Where the answer seems to lie, certified or not."""
        host, best, rejected = self.program.host, self.best, self._rejected
        if best is None or self.unbounded:
            seen = (
                generator.last_point
                for generator in self._generators
                if generator.last_point is not None
            )
            return next(seen, None) if rejected is None else rejected
        missed = (
            rejected is not None and not self.is_settled and host.objective(rejected) < self.cutoff
        )
        return rejected if missed else best.x

    @property
    def objective(self) -> float:
        return math.inf if self.best is None else self.best.objective

    @property
    def cutoff(self) -> float:
        """A bound from here up closes the gap, and still does if the decision moves by a hair."""
        room = 0.99 * self._allowance
        if self._costs is not None and self.best is not None:
            room = max(room, self._costs.step - 2 * self._doubt(self.objective))
        return self.objective - room

    @property
    def is_settled(self) -> bool:
        return self.unbounded or self.bound >= self.objective - self._allowance

    @property
    def _allowance(self) -> float:
        if self.best is None:
            return 0.0
        return max(self.settings.gap * abs(self.objective), ABSOLUTE_GAP)

    @property
    def is_over(self) -> bool:
        return self.is_settled or self.clock.expired

    def generator(self, *, integer: bool = False, interior: bool = False) -> RowGenerator:
        generator = self._workspace.generator(
            self.program, self.settings.solvers, self.clock, integer=integer, interior=interior
        )
        self._generators.append(generator)
        return generator

    def certified(self, x: Floats) -> Floats | None:
        """x without solver noise, if it passes the certificate."""
        host, tried = self.program.host, None
        if not np.isfinite(x).all():
            return None
        for noise in _NOISES:
            candidate = tidied(host, x[: host.size], noise)
            if tried is not None and np.array_equal(candidate, tried):
                continue
            tried, candidate = candidate, self._with_measures(candidate)
            if (
                satisfies_host(host, candidate)
                and all(chance.holds(candidate) for chance in self.program.chances)
                and (self._accepts is None or self._accepts(candidate))
            ):
                return candidate
        return None

    def _with_measures(self, x: Floats) -> Floats:
        """x with no measure's column below its value, for the host to judge."""
        for measure in self.program.measures:
            value = max(x[measure.column], worst_mean(measure, x))
            x = np.where(np.arange(len(x)) == measure.column, value, x)
        return x

    def offer(self, x: Floats, duals: Callable[[], Duals | None] = lambda: None) -> bool:
        """Keep x if it is certified and the best so far. Returns whether it is certified."""
        decision = self.certified(x)
        if decision is None:
            return False
        objective = self.program.host.objective(decision)
        slack = 1e-9 * (1 + abs(objective)) if self.best and self.best.duals is None else 0.0
        if objective < self.objective + slack:
            self.best = Decision(decision, objective, duals(), np.ones(len(decision)))
        return True

    def solve_safe_model(
        self,
        generator: RowGenerator,
        formulate: Callable[[], Sequence[Formulation]],
        cutoff: float | None = None,
        solve: Callable[..., Solution] | None = None,
    ) -> Solution:
        """Solve a model that implies the exact constraints, and offer its decision.

        `solve` takes the place of the generator's own.
        """
        solution = (solve or generator.solve)(formulate(), 0.99 * self.settings.gap, cutoff=cutoff)
        self.learn_ray(solution)

        def solve_again(x: Floats) -> Solution:
            held = generator.relax(formulate(), x)
            if held.x is None and self.program.host.integer.any():
                return generator.solve(formulate(), self.settings.gap)
            return held

        self.offer_or_repair(generator, solution, solve_again)
        return solution

    def offer_or_repair(
        self, generator: RowGenerator, solution: Solution, solve_again: Callable[[Floats], Solution]
    ) -> bool:
        """Offer a solution that should be safe. If it just fails, tighten the rows and retry."""
        certified, x = False, None
        for padding in (*PADDINGS, None):
            if solution.x is None:
                break
            x = solution.x
            certified = self.offer(x, partial(generator.host_duals, solution))
            if certified or padding is None:
                break
            for sample_rows in generator.padded_rows:
                chance = sample_rows.chance
                sample_rows.padding = (
                    padding * chance.magnitudes * ~chance.idle(chance.rows.at(x)[0])
                )
            with self.clock.grace():
                solution = solve_again(x)
        generator.unpad()
        if x is not None and not certified:
            self._rejected = x[: self.program.host.size]
        return certified

    def enter(self, stage: str) -> None:
        self.stage = stage

    def note(self, remark: str) -> None:
        self._remark = remark

    def learn_ray(self, restriction: Solution) -> None:
        """Take in how a model that implies the whole problem ended. A known bound refutes a ray."""
        self.unbounded |= restriction.ending is Ending.UNBOUNDED and self.bound == -math.inf

    def learn_bound(self, relaxation: Solution) -> None:
        """Take in how a relaxation of the whole problem ended."""
        if relaxation.ending is Ending.INFEASIBLE:
            self.raise_bound(math.inf)
        elif relaxation.bound is not None:
            self.raise_bound(relaxation.bound)

    def adopt_proofs(self, other: "Incumbent") -> None:
        """Take in what another search of the same program has proved."""
        self.raise_bound(other.bound)
        self.unbounded |= other.unbounded

    def raise_bound(self, bound: float) -> None:
        # A bound above a certified decision is a solver's mistake, and proves nothing.
        if self._is_refuted(bound):
            return
        if self._costs is not None and math.isfinite(bound):
            bound = max(bound, float(self._costs.ceil(bound - self._doubt(bound))))
        self.bound = max(self.bound, bound)

    def _doubt(self, cost: float) -> float:
        """How far a bound must pass one possible cost before it is rounded up to the next."""
        assert self._costs is not None
        return 0.01 * self._costs.step + 1e-6 * (1 + abs(cost) + abs(self._costs.offset))

    def _is_refuted(self, bound: float) -> bool:
        return self.best is not None and bound > self.objective + self.best.resolution

    def outcome(self) -> Outcome:
        clock, best = self.clock, self.best
        if self._is_refuted(self.bound):
            self.bound = -math.inf
        bound = min(self.bound, self.objective)
        scope = self.settings.method.scope if self.program.chances else ""
        if self.unbounded or (best is None and self.is_settled):
            status = Status.UNBOUNDED if self.unbounded else Status.INFEASIBLE
            return Outcome(status, message=claim(status, scope))
        if self.is_settled:
            return Outcome(Status.OPTIMAL, best, bound, claim(Status.OPTIMAL, scope))
        reason = self._remark
        if failure := next(
            (generator.failure for generator in self._generators if generator.failure), ""
        ):
            reason = f"The solver gave up ({failure}). Name another, or leave `solver` out."
        if clock.expired:
            reason = stop_reason(clock.cancelled)
        status = Status.UNKNOWN if best is None else Status.FEASIBLE
        known = bound if math.isfinite(bound) else None
        message = f"{claim(status, scope)} {reason}".strip()
        return Outcome(status, best, known, message, clock.expired, clock.cancelled, bool(failure))
