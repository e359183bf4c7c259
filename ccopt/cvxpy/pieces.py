"""CVXPY's piecewise linear and quadratic atoms, as maxima and sums of squares."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm

from ccopt.cvxpy import atoms, forms
from ccopt.cvxpy.forms import Forms
from ccopt.cvxpy.uncertain import uncertains_in, unlabelled
from ccopt.data.arrays import Ints
from ccopt.data.tolerances import ROUNDING_TOL
from ccopt.frontend.maxima import MOST_PIECES


@dataclass(frozen=True, eq=False)
class StandIn:
    """Decisions that stand for the entries of an atom: each is the largest of its pieces.

    Attributes:
        owners: The entry that each piece belongs to.
        is_squared: Whether each is the sum of its pieces' squares instead.
    """

    atom: Any
    size: int
    pieces: Forms
    owners: Ints
    is_squared: bool = False


@dataclass(frozen=True)
class Unfolding:
    """Reads an atom in terms of stand-ins.

    Attributes:
        form: Reads an argument.
        number: Gives an argument's value, or None unless it is constant.
        symbols: Takes a new stand-in, and gives its entries.
    """

    form: Callable[[Any], Forms]
    number: Callable[[Any], Any]
    symbols: Callable[[StandIn], Forms]

    def of(self, atom: Any) -> Forms | None:
        """None unless the atom is one that is known here."""
        if not type(atom).__module__.startswith("cvxpy."):
            return None
        if isinstance(atom, cp.maximum | cp.minimum | cp.max | cp.min | cp.cummax):
            if isinstance(atom, cp.maximum | cp.minimum):
                groups = atoms.entrywise_map(atom)
            else:
                groups = (atoms.prefix_map if isinstance(atom, cp.cummax) else atoms.axis_map)(atom)
            whole = forms.stack([self.form(arg) for arg in atom.args])
            if isinstance(atom, cp.minimum | cp.min):
                return -self._grouped(atom, -whole, groups)
            return self._grouped(atom, whole, groups)
        if isinstance(atom, cp.norm_inf):
            return self._largest_size(atom, atoms.axis_map(atom))
        if isinstance(atom, cp.abs):
            return self._largest_size(atom, _each(atom))
        if isinstance(atom, cp.norm1) or (_is_length(atom) and atom.size == atom.args[0].size):
            return forms.apply(atoms.axis_map(atom), self._largest_size(atom, _each(atom.args[0])))
        if isinstance(atom, cp.sum_largest):
            return self._sum_largest(atom)
        return self._quadratic(atom)

    def _sum_largest(self, atom: Any) -> Forms | None:
        """The largest sum of any k entries, if there are few enough of those."""
        count = atom.args[0].size
        if atom.size > 1 or not isinstance(atom.k, Real) or atom.k % 1:
            return None
        if math.comb(count, k := min(int(float(atom.k)), count)) > MOST_PIECES:
            return None
        chosen = np.array(list(itertools.combinations(range(count), k)))
        sums = Forms(np.arange(len(chosen) + 1) * k, chosen.ravel(), np.ones(chosen.size))
        pieces = forms.apply(sums, self.form(atom.args[0]))
        return self.symbols(StandIn(atom, 1, pieces, np.zeros(len(chosen), np.intp)))

    def _quadratic(self, atom: Any) -> Forms | None:
        if isinstance(atom, Power) and isinstance(atom.p, cp.Constant) and atom.p.value in (1, 2):
            if atom.p.value == 1:
                return self.form(atom.args[0])
            base: Any = atom.args[0]
            if _is_length(base):
                return self._squares(atom, base.args[0], atoms.axis_map(base))
            return self._squares(atom, base, _each(atom))
        is_weighted = isinstance(atom, cp.quad_over_lin | QuadForm)
        if not is_weighted or (weight := self.number(atom.args[1])) is None:
            return None
        if isinstance(atom, QuadForm):
            return self._quad_form(atom, np.atleast_2d(weight))
        if not weight.item() > 0:
            return None
        sums = self._squares(atom, atom.args[0], atoms.axis_map(atom))
        return Forms(sums.starts, sums.symbols, sums.values / weight.item())

    def _quad_form(self, atom: Any, matrix: Any) -> Forms | None:
        values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
        sign = -1 if values.sum() < 0 else 1
        values, largest = sign * values, np.abs(values).max()
        if not values.min() >= -1e-8 * largest:  # As CVXPY, which lets rounding pass.
            return None
        factor = (vectors * np.sqrt(np.where(values > ROUNDING_TOL * largest, values, 0))).T
        rows, columns = factor.nonzero()
        roots = Forms.of_entries(rows, columns, factor[rows, columns], len(factor))
        pieces, owners = forms.apply(roots, self.form(atom.args[0])), np.zeros(len(factor), np.intp)
        square = self.symbols(StandIn(atom, 1, pieces, owners, is_squared=True))
        return square if sign > 0 else -square

    def _squares(self, atom: Any, base: Any, groups: Forms) -> Forms:
        while isinstance(base, cp.abs):
            base = base.args[0]
        return self._grouped(atom, self.form(base), groups, is_squared=True)

    def _largest_size(self, atom: Any, groups: Forms) -> Forms:
        """Where the sign is known, the other piece is left out: it may not be convex."""
        (arg,), form = atom.args, self.form(atom.args[0])
        if arg.is_nonneg() or arg.is_nonpos():
            return self._grouped(atom, form if arg.is_nonneg() else -form, groups)
        opposite = Forms(groups.starts, groups.symbols + form.size, groups.values)
        return self._grouped(atom, forms.stack([form, -form]), forms.add([groups, opposite]))

    def _grouped(self, atom: Any, form: Forms, groups: Forms, is_squared: bool = False) -> Forms:
        pieces = forms.apply(Forms.of_symbols(groups.symbols), form)
        return self.symbols(StandIn(atom, groups.size, pieces, groups.rows, is_squared))


def as_square(node: Any) -> Any:
    """The atom for `e * e`, `e @ e` or `e @ P @ e` with an uncertain e, or else None.

    CVXPY writes its own `quad_form` so where e has no variables.
    """
    if not isinstance(node, MulExpression):
        return None
    left, right = node.args
    if isinstance(node, cp.multiply):
        return cp.square(right) if left is right and uncertains_in(right) else None
    if node.size > 1 or right.ndim > 2:
        return None
    if _bare(left) is right and uncertains_in(right):
        return cp.reshape(cp.sum_squares(right), node.shape, order="C")
    left = unlabelled(left)
    if type(left) is MulExpression and _bare(left.args[0]) is right and uncertains_in(right):
        matrix: Any = left.args[1]
        if matrix.is_constant() and matrix.ndim == 2 and not matrix.parameters():
            symmetric = cp.Constant((matrix.value + matrix.value.T) / 2)
            return cp.reshape(QuadForm(right, symmetric), node.shape, order="C")
    return None


def _bare(vector: Any) -> Any:
    while isinstance(vector, cp.transpose | cp.conj):
        vector = vector.args[0]
    return vector


def _each(node: Any) -> Forms:
    return Forms.of_symbols(np.arange(node.size))


def _is_length(atom: Any) -> bool:
    return isinstance(atom, Pnorm) and atom.p == 2
