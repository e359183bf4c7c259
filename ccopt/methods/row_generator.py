"""One growing model on one solver, and the lazy loop that every method runs on it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.aggregated_cvar import AggregatedCVaR, PreviousOptimum
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.measures import MeasureRows, is_small, suits_simplex
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.screening import has_policies
from ccopt.formulations.shared_levels import Links
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.program.chance import Chance
from ccopt.program.program import Duals, Program
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clock import Clock
from ccopt.solvers.condensed import condensed, is_network
from ccopt.solvers.interface import Ending, Request, Solution
from ccopt.solvers.outer import OuterApproximation
from ccopt.solvers.rays import has_ray
from ccopt.solvers.working_model import RowBlock, WorkingModel

# A model that lacks rows may be unbounded where the whole is not. It is then solved in these
# boxes in turn, to find the rows that matter far out.
_BOXES = (1e3, 1e6, 1e9)
_OVERHEAD_ROWS = 200  # A round's fixed cost, in rows.
_GROWTH = 3  # Persistent rows may gather from solve to solve until they are this many times more.
_MOST_ROUNDS = 20_000
_MOST_VISITS = 2  # To one point. A formulation may need one round to get ready to cut it off.


def _has_many_cones(chance: Chance) -> bool:
    """Tangents settle too slowly on the norms of policies."""
    return has_policies(chance) and chance.ball.norm == 2 and chance.ball.radius > 0


class RowGenerator:
    """Solves a relaxation and adds the rows that its answer violates, until there are none."""

    def __init__(
        self,
        program: Program,
        solvers: Solvers,
        clock: Clock,
        *,
        integer: bool = False,
        interior: bool = False,
    ) -> None:
        """`integer`: formulations will add integers. `interior`: prefer Clarabel to the simplex."""
        host = program.host
        self.program, self.clock, self.model = program, clock, WorkingModel(host)
        integer = integer or bool(host.integer.any())
        interior = interior or any(map(_has_many_cones, program.chances))
        # Tangents to a network's cost let it be condensed, which pays over many rounds.
        takes_tangents = bool(program.chances) and solvers == Solvers() and is_network(host)
        curved = interior or not (host.is_linear or takes_tangents)
        self._backends = solvers.backends(integer=integer, curved=curved, cones=host.cones)
        if self.is_warm and not integer:
            self._backends[0] = condensed(self._backends[0], self.model)
        self._outer = None if self._backends[0].is_conic else OuterApproximation(self.model)
        self.model.is_factored = self._outer is None and solvers.named is None
        self.sample_rows = [SampleRows(chance, self.model) for chance in program.chances]
        is_one_run = bool(program.measures) and suits_simplex(program)
        self.measures = [
            MeasureRows(m, self.model, whole=is_one_run if self.is_warm else is_small(m, host))
            for m in program.measures
        ]
        self.solvers, self._first_backend, self._most_rows = solvers, self._backends[0], 0
        self.settled: dict[SampleRows, PreviousOptimum] = {}  # For the next solve to resume from.
        self.failure = ""  # How a named solver last ended without an answer.
        self.work = 0  # Rows solved over so far: a measure of effort that, unlike time, repeats.
        self.last_point: Floats | None = None  # The host's columns in the last solve that had any.

    @property
    def is_warm(self) -> bool:
        """Whether another round costs much less than the first."""
        return self._backends[0].is_warm

    @property
    def padded_rows(self) -> list[SampleRows]:
        own = [*self.sample_rows, *(measure.sample_rows for measure in self.measures)]
        return own + [rows.dualised for rows in own if rows.dualised is not None]

    def move_to(self, program: Program, clock: Clock) -> bool:
        """Go on with other samples, limits and costs, if the persistent rows hold for them too."""
        pairs = list(zip(self.sample_rows, program.chances, strict=False))
        self.clear()
        count = sum(map(len, self.model.blocks))
        self._most_rows = self._most_rows or _GROWTH * (count + _OVERHEAD_ROWS)
        if (
            count > self._most_rows
            or program.measures
            or self.measures
            or self._backends[0] is not self._first_backend
            or not len(pairs) == len(self.sample_rows) == len(program.chances)
            or not self.program.host.has_same_coefficients(program.host)
            or not all(sample_rows.fits(chance) for sample_rows, chance in pairs)
        ):
            return False
        self.program, self.clock, self.failure, self.last_point = program, clock, "", None
        self.model.move_to(program.host)
        for sample_rows, chance in pairs:
            sample_rows.move_to(chance)
        return True

    def keep(self, formulations: Sequence[Formulation], solution: Solution) -> None:
        """Remember how these formulations ended, if there is a basis to resume from."""
        x, basic = solution.x, solution.basic
        if x is None or basic is None or len(x) != self.model.size:
            return
        tight = self.model.by_block(~basic[len(x) :])
        for part in formulations:
            if isinstance(part, Links):
                part.keep(tight)
        self.settled = {
            part.sample_rows: PreviousOptimum(part, x, basic[: len(x)], tight)
            for part in formulations
            if isinstance(part, AggregatedCVaR)
        }

    def clear(self) -> None:
        """Make room for other formulations. The host and the solver's basis stay."""
        self.model.clear()
        if self._outer is not None:
            self._outer.prune()

    def closed_forms(self, thresholds: Iterable[Thresholds]) -> list[Formulation]:
        """Clear the model, and give it what each row needs alone: a relaxation."""
        self.clear()
        return list(map(ClosedForm, self.sample_rows, thresholds))

    def unpad(self) -> None:
        for sample_rows in self.padded_rows:
            sample_rows.padding = np.zeros(sample_rows.chance.size)

    def relax(
        self,
        formulations: Sequence[Formulation],
        fixed: Floats | None = None,
        looseness: float = 0,
        cutoff: float | None = None,
    ) -> Solution:
        """Solve with the integers continuous, or at their values in `fixed`."""
        with self._without_integers(fixed):
            solution = self._generate(formulations, looseness, cutoff)
            if solution.ending is Ending.UNBOUNDED:
                solution = self._generate_in_boxes(formulations, looseness, solution)
        return solution

    def solve(
        self,
        formulations: Sequence[Formulation],
        gap: float,
        start: Floats | None = None,
        nodes: int | None = None,
        cutoff: float | None = None,
    ) -> Solution:
        """Solve with integers. A point in the answer satisfies every row, however it ended.

        With a `cutoff`, "infeasible" and any higher bound mean only that nothing is below it.
        """
        if not self.model.integer.any():
            return self.relax(formulations, cutoff=cutoff)
        relaxed = self.relax(formulations, None, gap / 10, cutoff)
        if relaxed.ending is Ending.UNBOUNDED:
            return self._settle_unbounded(formulations, relaxed)
        if relaxed.ending is not Ending.OPTIMAL:
            return relaxed
        request = Request(math.inf, gap, start, cutoff, nodes)
        return self._branch(formulations, request, relaxed.bound)

    def objective(self, x: Floats) -> float:
        size = self.program.host.size
        if self._outer is not None and self.program.host.quadratic is not None:
            return self.program.host.objective(x[:size])
        return self._lower_value(x)

    def host_duals(self, solution: Solution) -> Duals | None:
        """The duals of the user's own rows. Call it before the working model changes."""
        duals, host = solution.duals, self.program.host
        if duals is None:
            return None
        count = 0 if host.cones is None else len(host.cones.offset)
        cones = duals.cones[:count] if len(duals.cones) >= count else np.full(count, np.nan)
        rows = self.row_duals(solution)
        chances = tuple(sample_rows.duals(rows) for sample_rows in self.sample_rows)
        return Duals(duals.rows[: len(host.row_lower)], duals.bounds[: host.size], cones, chances)

    def row_duals(self, solution: Solution) -> dict[RowBlock, Floats]:
        """The duals of each block of rows. They are 0 for rows that were added since."""
        assert solution.duals is not None
        return self.model.by_block(solution.duals.rows)

    def _lower_value(self, x: Floats) -> float:
        """The objective as the solver sees it, which tangents may underestimate."""
        host = self.program.host
        added = float(self.model.cost[host.size : len(x)] @ x[host.size :])
        if self._outer is None:
            return host.objective(x[: host.size]) + added
        return float(host.cost @ x[: host.size]) + host.offset + added

    def _branch(
        self, formulations: Sequence[Formulation], request: Request, bound: float | None
    ) -> Solution:
        """Alternate the integer model, for a bound, with its continuous part, for a true point."""
        best, least, previous = Solution(Ending.STOPPED), math.inf, np.zeros(0)
        bound, gap = -math.inf if bound is None else bound, request.gap
        while True:
            # Tangents underestimate, so leave them a share of the gap.
            found = self._run(
                replace(request, gap=gap * (1 if self.program.host.is_linear else 0.8))
            )
            if found.ending is Ending.INFEASIBLE and best.x is None:
                return found
            if found.ending is Ending.INFEASIBLE and request.cutoff is not None:
                return replace(best, bound=request.cutoff)
            if found.bound is not None:
                bound = max(bound, found.bound)
            if found.x is None:
                return replace(best, ending=Ending.STOPPED, bound=bound, message=found.message)
            rows = len(self.model.blocks)
            self._separate(formulations, found.x, gap / 10)
            with self.clock.grace():
                point = self.relax(formulations, found.x)
            if point.x is not None and self.objective(point.x) < least:
                best, least = point, self.objective(point.x)
            closed = least - bound <= gap * abs(least) * (1 + 1e-6) + 1e-9 and best.x is not None
            closed |= request.cutoff is not None and bound >= request.cutoff
            # Another round would bring the same: no row is new, or the solver saw none of them.
            stuck = rows == len(self.model.blocks) or np.array_equal(found.x, previous)
            previous = found.x
            if closed or found.ending is not Ending.OPTIMAL or (stuck and request.strict):
                if best.x is None and stuck:
                    best = found  # Feasible only within the solver's tolerance.
                ending = Ending.OPTIMAL if closed else Ending.STOPPED
                return replace(best, ending=ending, bound=bound, message=found.message)
            start = request.start if best.x is None else best.x
            request = replace(request, start=start, strict=request.strict or stuck)

    def _settle_unbounded(self, formulations: Sequence[Formulation], relaxed: Solution) -> Solution:
        """An integer model whose relaxation is unbounded is so too, if it has any point."""
        with self._without_cost():
            found = self._branch(formulations, Request(math.inf, 1.0, strict=True), None)
        if found.x is not None:
            return relaxed
        return Solution(found.ending, message=found.message)

    def _generate(
        self, formulations: Sequence[Formulation], looseness: float, cutoff: float | None = None
    ) -> Solution:
        visits, noisy = Counter[int](), 0
        # The dual simplex stops at the cutoff, unless options may have rescaled its costs.
        limit = cutoff if self.is_warm and not self.solvers.options else None
        for _ in range(_MOST_ROUNDS):
            solution = self._run(Request(math.inf, 0.0, cutoff=limit))
            if self.model.held.size and self._releases(solution):
                if solution.x is not None:
                    self._separate(formulations, solution.x, looseness)
                continue
            if solution.ending is not Ending.OPTIMAL or solution.x is None:
                return Solution(solution.ending, message=solution.message)
            if cutoff is not None and solution.bound is not None and solution.bound >= cutoff:
                return Solution(Ending.INFEASIBLE)
            visits[point := hash(solution.x.tobytes())] += 1
            if visits[point] > _MOST_VISITS:
                return solution  # What is left is below the solver's tolerance, or its digits.
            given = len(self.model.blocks)
            if not self._separate(formulations, solution.x, looseness):
                return solution
            noisy += not self.is_warm and self._is_noise(solution.x, given)
            if noisy > _MOST_VISITS:
                return solution
        return Solution(Ending.STOPPED, message="row generation did not settle")

    def _releases(self, solution: Solution) -> bool:
        """Whether held columns had to be freed. Until none has, the solution proves nothing."""
        if solution.ending is Ending.UNBOUNDED:
            return False
        duals = solution.duals if solution.ending is Ending.OPTIMAL else None
        return self.model.release(None if duals is None else duals.bounds)

    def _is_noise(self, x: Floats, given: int) -> bool:
        """Whether x fails the new rows by no more than the first `given` blocks, which it had."""
        model = self.model.snapshot(conic=False)
        if model.size > len(x):
            return False
        levels = model.matrix @ x
        excess = np.maximum(model.row_lower - levels, levels - model.row_upper)
        old, new = np.split(excess, [sum(map(len, self.model.blocks[:given]))])
        return bool(0 < new.max(initial=0) <= 2 * old.max(initial=0))

    def _generate_in_boxes(
        self, formulations: Sequence[Formulation], looseness: float, solution: Solution
    ) -> Solution:
        feasible = 0
        for box in _BOXES:
            with self._boxed(box):
                inside = self._generate(formulations, looseness)
            feasible += inside.ending is Ending.OPTIMAL
            solution = self._generate(formulations, looseness)
            best = math.inf if inside.bound is None else inside.bound
            if solution.bound is not None and solution.bound > best + 1e-6 * (1 + abs(best)):
                solution = Solution(Ending.UNBOUNDED)  # No optimum is worse than the box's.
            if solution.ending is not Ending.UNBOUNDED:
                return solution
        if not has_ray(self.model.snapshot(conic=True), self.clock):
            return Solution(Ending.STOPPED, message="the optimum is too far off for the solver")
        if feasible >= 2 or inside.ending is Ending.OPTIMAL:
            return solution
        with self._without_cost():
            anywhere = self._generate(formulations, looseness)
        return solution if anywhere.ending is Ending.OPTIMAL else anywhere

    def _separate(self, formulations: Sequence[Formulation], x: Floats, looseness: float) -> bool:
        added = self._outer is not None and self._outer.separate(x, looseness)
        return (
            sum(formulation.separate(x) for formulation in (*formulations, *self.measures)) + added
            > 0
        )

    def _run(self, request: Request) -> Solution:
        if self.clock.expired:
            return Solution(Ending.STOPPED, message="stopped")
        hidden = 0 if self.model.states is None else np.count_nonzero(self.model.states)
        self.work += _OVERHEAD_ROWS + sum(map(len, self.model.blocks)) - int(hidden)
        if self._outer is not None:
            self._outer.update()
        start = request.start
        if start is not None:
            start = np.pad(start, (0, self.model.size - len(start)), constant_values=np.nan)
            start = np.where(self.model.integer, np.round(start), np.nan)
        clock = self.clock
        request = replace(request, seconds=clock.remaining, start=start, stop=lambda: clock.expired)
        solution = self._backends[0].solve(self.model, request)
        if solution.x is not None:
            self.last_point = solution.x[: self.program.host.size]
        if solution.ending is Ending.STOPPED and len(self._backends) > 1:
            if self.program.host.is_linear and not self.model.cones:  # Then it only stands in.
                return self._backends[1].solve(self.model, request)
            self._backends, self._outer = self._backends[1:], OuterApproximation(self.model)
            return self._run(request)
        is_useless = solution.x is None or not self.model.integer.any()
        if solution.ending is Ending.STOPPED and is_useless and not self.is_warm:
            self.failure = solution.message
        return solution

    @contextmanager
    def _without_integers(self, fixed: Floats | None) -> Iterator[None]:
        columns = np.flatnonzero(self.model.integer)
        held = columns[:0] if fixed is None else columns
        values = np.zeros(0) if fixed is None else np.round(fixed[columns])
        self.model.integer[columns] = False
        with self._bounded(held, values, values):
            yield
        self.model.integer[columns] = True

    @contextmanager
    def _without_cost(self) -> Iterator[None]:
        columns = np.flatnonzero(self.model.cost)
        cost = self.model.cost[columns]
        self.model.cost[columns] = 0
        yield
        self.model.cost[columns] = cost

    @contextmanager
    def _boxed(self, size: float) -> Iterator[None]:
        columns = np.arange(self.program.host.size)
        lower, upper = self.model.lower[columns], self.model.upper[columns]
        lower = np.where(np.isfinite(lower), lower, np.minimum(upper, 0) - size)
        upper = np.where(np.isfinite(upper), upper, np.maximum(lower, 0) + size)
        with self._bounded(columns, lower, upper):
            yield

    @contextmanager
    def _bounded(self, columns: Ints, lower: Floats, upper: Floats) -> Iterator[None]:
        model = self.model
        before = model.lower[columns], model.upper[columns]
        model.lower[columns], model.upper[columns] = lower, upper
        yield
        model.lower[columns], model.upper[columns] = before
