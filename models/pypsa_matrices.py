"""PyPSA's own model, as linopy's matrices: into CVXPY, and the answer back."""

import copy
import re
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ccopt import InputError, ModelError

from .grid import Floats, abridge

_ZERO = 1e-10  # linopy drops such coefficients before it calls a solver.
_ROUNDING = 1e-9


class Matrices:
    """Minimise `c @ x + x @ Q @ x / 2` such that `A @ x <= b`, or `==` where `is_equal`.

    Attributes:
        side: By row: -1 where linopy has `>=`, so that the row is negated here, and otherwise 1.
        is_limit: The inequalities with a finite `b`.
        constant: The capital cost of what already stands, which PyPSA takes off its objective. It
            stays in the cost here, so that gaps and percentages are shares of the whole.
        snapshots: Those of the model, as the network names them.
    """

    def __init__(self, model: Any, snapshots: pd.Index) -> None:
        self.model, self.snapshots = model, snapshots
        given = model.matrices
        _refuse_unread(model, given)
        self._vlabels, self._clabels = given.vlabels, given.clabels
        self._column_of, self._row_of = _inverse(given.vlabels), _inverse(given.clabels)
        self.side = np.where(given.sense == ">", -1.0, 1.0)
        self.A = sparse.csr_array(sparse.diags_array(self.side) @ given.A)
        self.A.data[np.abs(self.A.data) <= _ZERO] = 0
        self.A.eliminate_zeros()
        self.b = self.side * given.b
        self.is_equal = given.sense == "="
        self.is_limit = ~self.is_equal & (self.b != np.inf)
        self.lower, self.upper = given.lb, given.ub
        self.is_integer = given.vtypes != "C"
        self.c, self.constant = given.c.copy(), 0.0
        if "objective_constant" in model.variables:
            fixed = self._column_of[np.ravel(model.variables["objective_constant"].labels)]
            self.constant = -float(self.c[fixed] @ self.lower[fixed])
            self.c[fixed] = 0
        size = len(self.c)
        self.Q = sparse.csr_array((size, size) if given.Q is None else given.Q)
        self.Q.eliminate_zeros()

    def tightened(self, margins: Floats) -> "Matrices":
        twin = copy.copy(self)
        twin.b = self.b - margins
        return twin

    def columns(self, variable: str, names: pd.Index) -> NDArray[np.intp]:
        """A variable's columns, as snapshots by `names`. They are -1 where it is inactive."""
        if variable not in self.model.variables:
            return np.full((len(self.snapshots), len(names)), -1)
        return _by_name(self.model.variables[variable].labels, names, self._column_of)

    def rows(self, pattern: str, names: pd.Index) -> dict[str, NDArray[np.intp]]:
        """The same for the rows of each constraint whose whole name fits a regular expression."""
        return {
            name: _by_name(constraint.labels, names, self._row_of)
            for name, constraint in self.model.constraints.items()
            if re.fullmatch(pattern, name) and "snapshot" in constraint.labels.dims
        }

    def pick(self, columns: NDArray[np.intp]) -> sparse.csr_array:
        """The matrix that takes these columns from x."""
        entries = np.ones(len(columns)), (np.arange(len(columns)), columns)
        return sparse.csr_array(entries, shape=(len(columns), len(self.c)))

    def variable(self, lower: Any, upper: Any) -> cp.Variable:
        whole: Any = self.is_integer.nonzero() if self.is_integer.any() else False
        return cp.Variable(len(self.c), name="pypsa", bounds=[lower, upper], integer=whole)

    def constraints(self, x: Any, *extras: tuple[sparse.csr_array, Any]) -> list[Any]:
        """The equalities and the inequalities. Each extra matrix times its variable is added."""

        def left(chosen: NDArray[np.bool_]) -> Any:
            terms = [(self.A, x), *extras]
            parts = [rows @ y for M, y in terms if (rows := M[chosen]).nnz or y is x]
            return sum(parts[1:], parts[0])

        return [
            left(self.is_equal) == self.b[self.is_equal],
            left(self.is_limit) <= self.b[self.is_limit],
        ]

    def cost(self, x: Any) -> Any:
        cost = self.c @ x
        diagonal = self.Q.diagonal()
        is_coupled = np.diff(self.Q.indptr) > (diagonal != 0)
        coupled = np.flatnonzero(is_coupled)
        values, vectors = np.linalg.eigh(self.Q[coupled][:, coupled].toarray())
        if diagonal.min() < 0 or values.min(initial=0) < -_ROUNDING * diagonal.max():
            raise ModelError(
                "The quadratic costs are not convex. Give every marginal_cost_quadratic and "
                "objective weighting a value of at least 0."
            )
        if len(curved := np.flatnonzero((diagonal > 0) & ~is_coupled)):
            cost += diagonal[curved] / 2 @ cp.square(x[curved])
        if len(coupled):
            cost += cp.sum_squares((vectors * np.sqrt(values.clip(0) / 2)).T @ x[coupled])
        return cost

    def multipliers(self, constraints: list[Any]) -> Floats | None:
        """CVXPY's duals of `constraints`, by row; or None where the solve gave none."""
        multipliers = np.zeros(len(self.b))
        for chosen, constraint in zip((self.is_equal, self.is_limit), constraints, strict=True):
            if chosen.any():
                if constraint.dual_value is None:
                    return None
                multipliers[chosen] = constraint.dual_value
        return multipliers

    def assign(self, x: Any, multipliers: Any, objective: float, is_optimal: bool) -> None:
        """Leave linopy's model as its own solve would."""
        from linopy import constants

        def by_label(values: Any, labels: Any, container: Any) -> Floats:
            spread = np.full(max(item.range[1] for _, item in container.items()), np.nan)
            spread[labels] = values + 0.0  # Not -0.
            return spread

        primal, dual = by_label(x, self._vlabels, self.model.variables), np.zeros(0)
        if multipliers is not None:
            dual = by_label(-self.side * multipliers, self._clabels, self.model.constraints)
        ending = constants.TerminationCondition("optimal" if is_optimal else "suboptimal")
        status = constants.Status(constants.SolverStatus.ok, ending)
        solution = constants.Solution(primal, dual, objective - self.constant)
        result: Any = constants.Result(status, solution, solver_name="ccopt")
        result.info = lambda: None  # linopy would log a warning, where ccopt's result has a status.
        self.model.assign_result(result)


def _inverse(labels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each label's position. The last entry is -1, and stands for every label that has none."""
    positions = np.full(labels.max(initial=0) + 2, -1)
    positions[labels] = np.arange(len(labels))
    return positions


def _by_name(labels: Any, names: pd.Index, positions: NDArray[np.intp]) -> NDArray[np.intp]:
    table = labels.transpose("snapshot", ...)
    padded = np.c_[table.values, np.full(len(table), -1)]
    found = padded[:, table.indexes[table.dims[1]].get_indexer(names)]
    return positions[np.minimum(found, len(positions) - 1)]


def _refuse_unread(model: Any, given: Any) -> None:
    """What the matrices do not show would be dropped in silence."""
    variables, constraints = model.variables.items(), model.constraints.items()
    unread = {
        "special ordered sets": [name for name, v in variables if "sos_type" in v.attrs],
        "semi-continuous variables": list(model.semi_continuous),
        "indicator constraints": [n for n, c in constraints if getattr(c, "is_indicator", False)],
    }
    for kind, names in unread.items():
        if names:
            raise ModelError(
                f"The model has {kind} ({abridge(names)}), which ccopt does not solve. Write them "
                "with binary variables. For a piecewise curve, pass piecewise_options with "
                'method="incremental".'
            )
    scalings = getattr(given, "var_scaling", 1), getattr(model.objective, "scaling", 1)
    if any(np.any(scaling != 1) for scaling in scalings):
        raise ModelError(
            "The model has scaled variables or a scaled objective. Leave out linopy's `scaling`: "
            "ccopt scales the model itself."
        )
    if model.objective.sense != "min":
        raise ModelError("The objective is maximised. Minimise its negative, which is a cost.")
    if given.A is None:
        raise InputError("The network has no constraints. Add buses, generators and loads.")
