"""Equalities that hold for every outcome, as plain ones on their coefficients."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import eye_array

from ccopt.cvxpy.host import flattened
from ccopt.cvxpy.label_order import check_order
from ccopt.cvxpy.parameters import as_dpp
from ccopt.cvxpy.readings import Reader
from ccopt.cvxpy.rows import entry_names
from ccopt.cvxpy.trees import describe, in_place_of
from ccopt.cvxpy.walk import NotAffineError
from ccopt.frontend.errors import not_matchable_error
from ccopt.frontend.policies import fixed_coordinates, matched_coefficients
from ccopt.frontend.rows import check_finite


class Matching:
    """One such equality.

    Attributes:
        constraints: What replaces it. The first is on the constants, and takes its duals.
        built_in: The parameters that are numbers in those. Those that only shift it are kept.
    """

    def __init__(self, equality: Any) -> None:
        check_order([equality.expr])
        self.equality, reader = equality, Reader()
        place, shape = f"The equality {describe(equality)}", equality.expr.shape
        try:
            reading = reader.read(place, [equality.expr])
        except NotAffineError as cause:
            raise not_matchable_error(place, str(cause)) from None
        reader.finish()
        curved = [s.atom for s in reading.stand_ins] + [e.term for e in reader.epigraphs if e.sign]
        if curved:
            raise not_matchable_error(place, f"it holds {describe(curved[0])}")
        self.uncertains, self.built_in = reading.uncertains, reader.built_in
        self._fixed = self._fixed_now()
        leaves = [*reader.variables, *map(as_dpp, reader.shifts)]
        entries = eye_array(sum(leaf.size for leaf in leaves), format="csr")
        rows = reader.assembler(entries)(
            reading, [f"{place}{entry}" for entry in entry_names(", at " if shape else "", shape)]
        )
        check_finite(rows, place, "Correct the data.")
        matrix, offset, _ = matched_coefficients(rows, *(xi.samples for xi in self.uncertains))

        def sides(chosen: Any) -> Any:
            constant = cp.Constant(offset[chosen])
            return (
                cp.Constant(matrix[chosen]) @ flattened(leaves) + constant if leaves else constant
            )

        count = len(rows.fixed)
        constants = cp.reshape(sides(np.arange(count).reshape(shape).ravel("F")), shape, order="F")
        self.constraints = [in_place_of(equality, constants == 0)]
        self.constraints += [sides(slice(count, None)) == 0] if len(offset) > count else []
        self.constraints += [epigraph.constraint for epigraph in reader.epigraphs]

    def now(self) -> "Matching":
        """Itself, unless a parameter or a bound that was built in has changed."""
        is_same = np.array_equal(self._fixed, self._fixed_now(), equal_nan=True)
        return self if is_same and self.built_in.changed() is None else Matching(self.equality)

    def _fixed_now(self) -> Any:
        return fixed_coordinates(*(xi.samples for xi in self.uncertains))
