"""A decision that answers the uncertainty."""

import math
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from scipy.sparse import csc_array, csr_array

from ccopt.cvxpy.uncertain import Uncertain
from ccopt.data.arrays import Floats
from ccopt.data.errors import ModelError
from ccopt.data.operands import Operand
from ccopt.frontend.policies import check_shape, free_gains


class DecisionRule(Atom):
    """A decision that is affine in `xi`: its `constant`, plus its `gain` times `xi`.

    Args:
        xi: The `Uncertain` that it answers.
        shape: Of the decision.
        lags: Makes both first axes time. Step t then sees the steps `t - lag`, from 0 on.
        depends: A Boolean mask of shape `shape + xi.shape`: which gains are free.
        name: For messages.

    Attributes:
        constant: The variable that is its value where `xi` is 0.
    """

    def __init__(
        self,
        xi: Uncertain,
        shape: int | tuple[int, ...] = (),
        *,
        lags: Any = None,
        depends: Any = None,
        name: str = "rule",
    ) -> None:
        if not isinstance(xi, Uncertain):
            raise ModelError(
                f"A DecisionRule answers one whole Uncertain, not a {type(xi).__name__}. For a "
                "part of one, give `depends`. For several, add up one rule for each."
            )
        shape, self._title = check_shape(shape), str(name)
        if (table := Operand.read(depends)) is not None:
            axes = (None,) * len(shape) + xi.axis_labels
            depends = table.meeting(axes, "entrywise", xi.name()).values
        # The entry and the coordinate of each free gain, both in C order.
        self.entries, self.coordinates = free_gains(shape, xi.shape, lags, depends)
        self.constant = cp.Variable(shape, name=f"{name}.constant")
        count = len(self.entries)
        gains = [cp.Variable(count, name=f"the free gains of {name}")] if count else []
        super().__init__(xi, self.constant, *gains)

    @cached_property
    def gain(self) -> Any:
        """An expression of shape `shape + xi.shape`, which is 0 where a gain is not free."""
        xi, _, *gains = self.args
        shape, count = self.shape + xi.shape, len(self.entries)
        if not gains:
            return cp.Constant(np.zeros(shape))
        placing = (np.ones(count), self.entries * xi.size + self.coordinates, np.arange(count + 1))
        flat = cp.Constant(csc_array(placing, (math.prod(shape), count))) @ gains[0]
        return cp.reshape(flat, shape, order="C")

    def at(self, samples: Any) -> Floats:
        """The decision at each of n samples, in the shape `(n, *shape)`. Labels are matched."""
        xi: Any = self.args[0]
        variables = self.args[1:]
        if any(variable.value is None for variable in variables):
            raise ModelError(f"The DecisionRule {self.name()} has no value yet. Solve the model.")
        return self._at(xi.samples.like(samples).values, *(v.value for v in variables))

    def numeric(self, values: list[Any]) -> Floats:
        return self._at(np.reshape(values[0], (1, -1)), *values[1:])[0]  # type: ignore[no-any-return]

    def _at(self, points: Floats, constant: Any, gains: Any = ()) -> Floats:
        starts = self.entries.searchsorted(np.arange(self.size + 1))
        parts = np.asarray(gains, dtype=float), self.coordinates, starts
        answers = csr_array(parts, (self.size, points.shape[1])) @ points.T
        return np.asarray(constant + answers.T.reshape(len(points), *self.shape))

    def name(self) -> str:
        return self._title

    def copy(self, args: Any = None, id_objects: Any = None) -> Any:
        """Like a variable, it is its own copy."""
        return (id_objects or {}).get(id(self), self)

    def shape_from_args(self) -> tuple[int, ...]:
        return tuple(self.constant.shape)

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return True

    def is_incr(self, idx: int) -> bool:
        return False

    def _grad(self, values: Any) -> list[None]:
        return [None] * len(self.args)

    is_atom_concave, is_decr = is_atom_convex, is_incr
