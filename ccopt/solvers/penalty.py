"""An exact penalty on the rows that may make a large model infeasible.

The dual simplex shows infeasibility by letting its duals grow without limit, and on a large grid it
loses its digits long before it ends. Making those rows elastic, at a price per unit of violation,
bounds the duals. If the optimum violates none, it is that of the model. Otherwise the least total
violation decides feasibility, and a feasible model is solved as it stands.
"""

import copy
from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.solvers.interface import Backend, Ending, Request, Solution
from ccopt.solvers.working_model import WorkingModel

_INFEASIBILITY = 1e-6  # Well beyond the solver's tolerance.


class Penalised:
    """A `Backend` that prices the `elastic_columns`, and answers as if they were fixed at 0."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.is_warm, self.is_conic = backend, backend.is_warm, backend.is_conic

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        if columns := model.elastic_columns:
            solution = self._solve_elastic(model, model.cost, 1 + np.abs(model.cost).sum(), request)
            if solution.ending is not Ending.UNBOUNDED:
                if solution.x is None or solution.x[columns].max() <= 0:
                    return solution
                least = self._solve_elastic(
                    model, 0 * model.cost, 1.0, replace(request, cutoff=None)
                )
                if least.x is not None and least.x[columns].sum() > _INFEASIBILITY:
                    return Solution(Ending.INFEASIBLE, message="HiGHS: Infeasible")
        return self._backend.solve(model, request)

    def _solve_elastic(
        self, model: WorkingModel, cost: Floats, price: float, request: Request
    ) -> Solution:
        view = copy.copy(model)
        view.cost, view.upper, model.hints = cost.copy(), model.upper.copy(), []
        view.cost[model.elastic_columns], view.upper[model.elastic_columns] = price, np.inf
        return self._backend.solve(view, request)
