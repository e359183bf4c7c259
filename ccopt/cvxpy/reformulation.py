"""Replaces a problem's chance constraints by plain CVXPY constraints."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from scipy.sparse import csr_array

from ccopt.cvxpy.atoms import dense
from ccopt.cvxpy.emit import Emission
from ccopt.cvxpy.host import flattened
from ccopt.cvxpy.lowering import lower, take_apart
from ccopt.data.errors import ModelError
from ccopt.frontend.samples import warn_of_unused_columns
from ccopt.methods.reformulation import reformulation, writable_method


def reformulate(model: cp.Problem, *, method: str) -> cp.Problem:
    """A new, plain problem over the same variables, for any CVXPY solver.

    Only the chance rows are lowered, so the rest may use any cone. Parameters in those rows are
    read now, and the new problem refuses to solve once they have changed.

    Args:
        model: A problem whose chance constraints have numeric radii.
        method: "cvar", "bonferroni" or "exact".
    """
    chosen, parts = writable_method(method), take_apart(model)
    # Only the exact reformulation has big-Ms, which the linear constraints help to bound.
    bounding = [row for row in parts.ordinary if chosen.uses_host and _is_linear(row)]
    variables = parts.reader.variables
    stand_ins = [cp.Variable(v.shape) if _is_semidefinite(v) else v for v in variables]
    program, compiled = lower(cp.Minimize(0), bounding, parts.reader, stand_ins)
    warn_of_unused_columns(program.chances)
    added = reformulation(program, chosen)
    if variables:
        given = _columns_from(compiled.entries), flattened(variables)
    else:
        given = csr_array((program.host.size, 1)), np.zeros(1)
    constraints = [*parts.ordinary, *Emission(added, given).constraints]
    read = {id(p): p for row in (*parts.chances, *bounding) for p in row.parameters()}
    if read:
        constraints.append(cp.CallbackParam(_Unchanged(list(read.values()))) <= 1)
    return cp.Problem(model.objective, constraints)


class _Unchanged:
    """Gives 0 while the parameters have the values that were read, and raises after that."""

    def __init__(self, parameters: list[Any]) -> None:
        self._read = [(parameter, dense(parameter.value).copy()) for parameter in parameters]

    def __call__(self) -> float:
        for parameter, value in self._read:
            if not np.array_equal(dense(parameter.value), value):
                raise ModelError(
                    f"The Parameter {parameter.name()} has changed since `reformulate` built its "
                    "value into this problem. Call `reformulate` again."
                )
        return 0.0


def _is_linear(constraint: Any) -> bool:
    return (
        isinstance(constraint, Equality | Inequality | NonNeg | NonPos | Zero)
        and constraint.expr.is_affine()
        and all(parameter.value is not None for parameter in constraint.parameters())
        and not any(_is_semidefinite(variable) for variable in constraint.variables())
    )


def _is_semidefinite(variable: Any) -> bool:
    return bool(variable.attributes["PSD"] or variable.attributes["NSD"])


def _columns_from(entries: csr_array) -> csr_array:
    """A left inverse of `entries`, each of whose rows holds at most one column."""
    by_column = entries.T.tocsr()
    squares = by_column.multiply(by_column).sum(axis=1)
    return csr_array(by_column.multiply(1 / np.where(squares > 0, squares, 1)[:, None]))
