"""An exact penalty on the rows that may make a large model infeasible.

The dual simplex shows infeasibility by letting its duals grow without limit, and on a large grid it
loses its digits long before it ends. A price on overspending those rows caps the duals.
"""

import copy
from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.solvers.interface import Backend, Ending, Request, Solution
from ccopt.solvers.working_model import WorkingModel

_OVERSPENT = 1e-6  # Well beyond the solver's tolerance.


class Penalised:
    """A `Backend` that prices the `elastic_columns`, and answers as if they were fixed at 0."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.is_warm, self.is_conic = backend, backend.is_warm, backend.is_conic

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        if columns := model.elastic_columns:
            solution = self._priced(model, model.cost, 1 + np.abs(model.cost).sum(), request)
            if solution.ending is not Ending.UNBOUNDED:
                if solution.x is None or solution.x[columns].max() <= 0:
                    return solution
                least = self._priced(model, 0 * model.cost, 1.0, replace(request, cutoff=None))
                if least.x is not None and least.x[columns].sum() > _OVERSPENT:
                    return Solution(Ending.INFEASIBLE, message="HiGHS: Infeasible")
        return self._backend.solve(model, request)

    def _priced(
        self, model: WorkingModel, cost: Floats, price: float, request: Request
    ) -> Solution:
        view = copy.copy(model)
        view.cost, view.upper, model.hints = cost.copy(), model.upper.copy(), []
        view.cost[model.elastic_columns], view.upper[model.elastic_columns] = price, np.inf
        return self._backend.solve(view, request)
