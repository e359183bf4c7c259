"""Backends for a solver that takes each model whole: alone, or beside a mixed-integer one."""

from dataclasses import dataclass, replace

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.program.cones import curved_cones
from ccopt.program.host import Host
from ccopt.solvers.clarabel import Clarabel
from ccopt.solvers.highs import WarmHighs
from ccopt.solvers.interface import Backend, ColdSolver, Ending, Request, Solution
from ccopt.solvers.newton import Solve
from ccopt.solvers.outer import OuterApproximation
from ccopt.solvers.tangents import dual_tangents
from ccopt.solvers.working_model import RowBlock, WorkingModel

_MOST_ROUNDS = 50  # Of tangents, to confirm that a model is infeasible.


@dataclass(frozen=True)
class Cold:
    """A `Backend` that gives the solver the whole model each time."""

    solver: Solve
    is_conic: bool
    is_warm = False

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        return self.solver(model.snapshot(conic=self.is_conic), request)


class ConicAndLinear:
    """Clarabel while no column is an integer, and a linear solver with tangents while some are.

    Tangents alone take thousands of rounds to converge to a point of a semidefinite cone. Clarabel
    finds that point, and its duals give the few tangents that the integer model needs there.
    """

    is_warm = is_conic = False

    def __init__(self, conic: Backend, linear: Backend) -> None:
        self._conic, self._linear = conic, linear
        self._pending: Floats | None = None  # The cones' duals in the last continuous solve.
        self._stalled_on: object = None  # The model that Clarabel last gave up on.

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        blocks = [block for block in model.blocks if not block.is_tangent]
        state = blocks, np.concatenate([model.cost, model.lower, model.upper]).tobytes()
        if not (model.integer.any() or state == self._stalled_on):
            solution = self._solve_conic(model, blocks, request)
            if solution.ending is not Ending.STOPPED:
                return solution
            self._stalled_on = state
        if self._pending is not None and (cones := model.snapshot(conic=True).cones) is not None:
            duals = np.pad(self._pending, (0, len(cones.offset) - len(self._pending)))
            model.add_tangents(dual_tangents(cones, duals))
            self._pending = None
        return self._linear.solve(model, request)

    def _solve_conic(
        self, model: WorkingModel, blocks: list[RowBlock], request: Request
    ) -> Solution:
        view = model.view(quadratic=None)  # That is in the model's own columns and cones by now.
        view.blocks = blocks
        solution = self._conic.solve(view, request)
        if (duals := solution.duals) is None:
            return solution
        self._pending, model.conic_point = duals.cones, solution.x
        is_seen = np.concatenate([np.full(len(b), not b.is_tangent) for b in model.blocks])
        rows = np.zeros(len(is_seen))
        rows[is_seen] = duals.rows
        return replace(solution, duals=replace(duals, rows=rows))


def confirmed(solver: ColdSolver, host: Host, request: Request) -> Solution:
    """Solve, and accept "infeasible" on curved cones only if an outer approximation agrees.

    A conic solver calls `exp(x) <= z` infeasible once x must be 40.
    """
    solution = solver.solve(host, request)
    if (
        solution.ending is not Ending.INFEASIBLE
        or not curved_cones(host.cones)
        or host.integer.any()
    ):
        return solution
    host = host.without_cost()
    assert host.cones is not None
    model, highs = WorkingModel(host), WarmHighs({})
    outer = OuterApproximation(model)
    if (duals := solution.duals or Clarabel().solve(host, request).duals) is not None:
        model.add_tangents(dual_tangents(host.cones, duals.cones))
    for _ in range(_MOST_ROUNDS):
        found = highs.solve(model, request)
        if found.ending is Ending.INFEASIBLE:
            return solution
        if found.x is None or not outer.separate(found.x):
            break
    return Solution(Ending.STOPPED, message=f"{solution.message}, which could not be confirmed")
