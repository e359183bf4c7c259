"""The Pyomo component for a decision that is affine in the uncertainty."""

import sys
from numbers import Integral
from typing import Any

import numpy as np
from pyomo.common.gc_manager import PauseGC
from pyomo.common.modeling import unique_component_name
from pyomo.core import Expression, Set, Var
from pyomo.core.base.component import ModelComponentFactory
from pyomo.core.base.expression import ExpressionData, IndexedExpression, ScalarExpression
from pyomo.core.base.set import SetData
from pyomo.core.expr import ProductExpression, SumExpression
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.data.errors import InputError, ModelError
from ccopt.data.labels import grid_axes, split_axes
from ccopt.data.operands import Operand
from ccopt.frontend.policies import free_gains
from ccopt.pyomo.arithmetic import ComponentArithmetic
from ccopt.pyomo.components import removed_on_error
from ccopt.pyomo.uncertain import Uncertain


@ModelComponentFactory.register("Decisions that are affine in an Uncertain.")
class DecisionRule(Expression):
    """Decisions that answer `xi`: each member is a constant plus gains times its coordinates.

    Args:
        xi: An `Uncertain` of the model.
        shape: A size or a Pyomo set, or a tuple with one of them per axis.
        lags: With time as the first axis of both, step t sees the steps t - lag, by position.
        depends: A Boolean mask, of the rule's shape followed by that of `xi`.

    Attributes:
        constant: A `Var` with each member's value where `xi` is 0.
        gain: A `Var` of the free gains, indexed by a member's index and then a coordinate's.
    """

    constant: Any
    gain: Any
    _constructed: bool

    def __new__(cls, xi: Any = None, shape: Any = (), **options: Any) -> "DecisionRule":
        if cls is not DecisionRule:
            return object.__new__(cls)
        return object.__new__(IndexedDecisionRule if _axes(shape) else ScalarDecisionRule)

    def __init__(
        self, xi: Any, shape: Any = (), *, lags: Any = None, depends: Any = None, **options: Any
    ) -> None:
        if not isinstance(xi, Uncertain):
            raise InputError(
                f"xi is {xi!s:.80}, but must be a whole Uncertain. To answer only some of its "
                "coordinates, give `depends`."
            )
        lags = list(lags) if hasattr(lags, "__next__") else lags
        self.xi, self._lags, self._depends = xi, lags, depends
        Expression.__init__(self, *_axes(shape), **options)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self._sets()))

    def at(self, samples: Any) -> Floats:
        """The decisions for each of these outcomes, in the shape `(n, *shape)`.

        A member that the solved model did not mention is NaN.
        """
        constant = np.array([data.value for data in self.constant.values()], dtype=float)
        if np.isnan(constant).all():
            raise ModelError(f"{self.name} has no value yet. Solve the model first.")
        gains = np.array([data.value for data in self.gain.values()], dtype=float)
        gain = csr_array((gains, self._free), (len(constant), len(self.xi)))
        columns = [data.position for data in self.xi._data.values()]
        outcomes = self.xi.samples.like(samples).values[:, columns]
        return (constant + outcomes @ gain.T).reshape(len(outcomes), *self.shape)

    def construct(self, data: Any = None) -> None:
        if self._constructed:
            return
        self._constructed = True
        with removed_on_error(self), PauseGC():
            if self.parent_block() is None or self.xi.model() is not self.model():
                raise ModelError(
                    "A DecisionRule and its Uncertain must be on one model. Write "
                    "`m.xi = Uncertain(...)`, and then `m.y = DecisionRule(m.xi, ...)`."
                )
            for index_set in self._anonymous_sets or ():
                index_set.construct()
            self._free, self._depends = self._free_gains(), None
            self._add_members()

    def display(self, prefix: str = "", ostream: Any = None) -> None:
        line = f"{prefix}{self.local_name} : Size={len(self)}, decision rule"
        print(line, file=ostream or sys.stdout)

    def _sets(self) -> list[Any]:
        return list(self.index_set().subsets(False)) if self.is_indexed() else []

    def _free_gains(self) -> tuple[Ints, Ints]:
        """The place of each one's member, and of its coordinate."""
        theirs = list(self.xi.index_set().subsets(False)) if self.xi.is_indexed() else []
        axes = [tuple(subset) for subset in (*self._sets(), *theirs)]
        shape, seen = self.shape, tuple(map(len, theirs))
        depends = self._depends
        if (table := Operand.read(depends)) is not None:
            depends = table.meeting(tuple(axes), "entrywise", self.name).values
        if self._lags is not None:
            is_flat = getattr(depends, "shape", None) == shape + seen
            shape, seen = _by_time(self._sets(), self.name), _by_time(theirs, self.xi.name)
            depends = depends.reshape(shape + seen) if is_flat else depends
        return free_gains(shape, seen, self._lags, depends)

    def _add_members(self) -> None:
        indices, coordinates = list(self.index_set()), list(self.xi._data.items())
        own, theirs = list(map(_parts, indices)), [_parts(index) for index, _ in coordinates]
        members, columns = (part.tolist() for part in self._free)
        free = [own[k] + theirs[j] for k, j in zip(members, columns, strict=True)]
        self.constant = self._add_variable("constant", own)
        self.gain = self._add_variable("gain", free)
        terms = [[constant] for constant in self.constant.values()]
        for k, j, gain in zip(members, columns, self.gain.values(), strict=True):
            terms[k].append(ProductExpression((gain, coordinates[j][1])))
        for index, summands in zip(indices, terms, strict=True):
            data = self._data[index] = ExpressionData(None, self) if self.is_indexed() else self
            data._index = index
            data.set_value(SumExpression(summands))

    def _add_variable(self, role: str, indices: list[tuple[Any, ...]]) -> Any:
        """Beside the rule, since Pyomo's writers look for variables on blocks."""
        block = self.parent_block()
        labels = [index[0] if len(index) == 1 else index for index in indices]
        variable = Var() if indices == [()] else Var(Set(initialize=labels))
        block.add_component(unique_component_name(block, f"{self.local_name}_{role}"), variable)
        variable.construct()
        return variable


class ScalarDecisionRule(DecisionRule, ScalarExpression):
    def __init__(self, *args: Any, **options: Any) -> None:
        ExpressionData.__init__(self, None, self)
        DecisionRule.__init__(self, *args, **options)
        self._index = None


class IndexedDecisionRule(ComponentArithmetic, DecisionRule, IndexedExpression):  # type: ignore[misc]
    def _getitem_when_not_present(self, index: Any) -> Any:
        raise ModelError(
            f"The DecisionRule {self.name} has no member {index!r}, because its set grew after it "
            "was built. Declare it once the set is complete."
        )

    def _shape(self) -> tuple[int, ...]:
        return self.shape


def _axes(shape: Any) -> list[Any]:
    """One set per axis."""
    axes = list(shape) if isinstance(shape, tuple | list) else [shape]
    for axis in axes:
        is_size = isinstance(axis, Integral) and int(axis) > 0
        if not (is_size or isinstance(axis, SetData | range | list)):
            raise InputError(
                f"shape is {shape!r:.80}, but must be a size, a Pyomo set, or a tuple with one of "
                "them per axis."
            )
    return [range(axis) if isinstance(axis, Integral) else axis for axis in axes]


def _parts(index: Any) -> tuple[Any, ...]:
    return () if index is None else index if isinstance(index, tuple) else (index,)


def _by_time(sets: list[Any], name: str) -> tuple[int, ...]:
    """The shape, where a first set of tuples, such as (hour, farm), is a grid that time leads."""
    shape = tuple(map(len, sets))
    if not (sets and isinstance(next(iter(sets[0]), None), tuple)):
        return shape
    grid = tuple(map(len, grid_axes(labels := tuple(sets[0])) or ()))
    if not grid or None in split_axes(labels, grid):
        raise ModelError(
            f"With lags, the first axis of {name} is time, but it is indexed by tuples that do "
            "not run through a grid, step by step. Give time a set of its own, or use `depends`."
        )
    return grid + shape[1:]
