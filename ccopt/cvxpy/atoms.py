"""CVXPY's affine atoms as maps between entries, which are numbered in C order."""

import math
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.conj import conj
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.imag import imag
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.real import real
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap
from scipy.sparse import issparse

from ccopt.cvxpy.forms import Forms
from ccopt.data.arrays import Floats, Ints

# Each entry of these is an entry of an argument, or zero.
_REARRANGEMENTS = (
    *(index, special_index, Promote, broadcast_to, Hstack, Vstack, Concatenate),
    *(diag_mat, diag_vec, cp.reshape, cp.transpose, cp.upper_tri, Wrap, real, conj),
)
PRODUCTS = (MulExpression, cp.kron, cp.conv, cp.convolve)
# CVXPY also counts `cumprod` among its affine atoms, so only these are taken to be linear.
_LINEAR = (
    *_REARRANGEMENTS,
    *PRODUCTS,
    *(AddExpression, NegExpression, DivExpression, Sum, Trace, cp.cumsum, imag),
)


def is_known_linear(node: Any) -> bool:
    """Whether an atom is linear in each argument. A user's subclass may compute anything."""
    return _is_linear_kind(node.__class__)


@cache  # A test against each of these abstract classes takes longer than reading the node.
def _is_linear_kind(kind: Any) -> bool:
    return issubclass(kind, _LINEAR) and kind.__module__.startswith(("cvxpy.", "ccopt."))


def dense(value: Any) -> Floats:
    return np.asarray(value.toarray() if issparse(value) else value, dtype=float)


def linear_map(atom: Any) -> Forms:
    """An atom that is linear in its arguments, as a map from their entries laid end to end."""
    count = sum(arg.size for arg in atom.args)
    if isinstance(atom, _REARRANGEMENTS):
        sources = _evaluate(atom, np.arange(1.0, count + 1)).astype(np.intp)
        rows = sources.nonzero()[0]
        return Forms.of_entries(rows, sources[rows] - 1, np.ones(len(rows)), atom.size)
    if isinstance(atom, Sum):
        return axis_map(atom)
    return prefix_map(atom) if isinstance(atom, cp.cumsum) else _probe(atom, count)


def axis_map(atom: Any) -> Forms:
    """The entries that each entry of a reduction along axes gathers."""
    zeros, count = np.zeros(atom.args[0].shape, np.intp), atom.args[0].size
    rows = (zeros + _numbered(zeros.sum(axis=atom.axis, keepdims=True).shape)).ravel()
    return Forms.of_entries(rows, np.arange(count), np.ones(count), atom.size)


def prefix_map(atom: Any) -> Forms:
    """The same for a cumulative atom."""
    lines = lines_of(atom)
    later, earlier = np.tril_indices(len(lines))
    rows = lines[later].ravel()
    return Forms.of_entries(rows, lines[earlier].ravel(), np.ones(len(rows)), atom.size)


def lines_of(atom: Any) -> Ints:
    """The entries of a cumulative atom, with each line that it runs along as a column."""
    entries = _numbered(atom.args[0].shape)
    is_flat = atom.axis is None or not entries.ndim
    lines = entries.ravel() if is_flat else np.moveaxis(entries, atom.axis, 0)
    return lines.reshape(len(lines), -1)


def entrywise_map(atom: Any) -> Forms:
    """The same for an atom that broadcasts its arguments, whose entries are laid end to end."""
    ends = np.cumsum([arg.size for arg in atom.args])
    parts = [
        end - arg.size + _numbered(arg.shape) for arg, end in zip(atom.args, ends, strict=True)
    ]
    sources = np.stack(np.broadcast_arrays(*parts), axis=-1).ravel()
    return Forms(np.arange(atom.size + 1) * len(parts), sources, np.ones(len(sources)))


def product_entries(atom: Any) -> tuple[Ints, Ints, Ints]:
    """The triples (k, i, j) such that entry k of a product sums `left[i] * right[j]`."""
    left, right = (_numbered(arg.shape) for arg in atom.args)
    if isinstance(atom, cp.multiply) or not (left.ndim and right.ndim):
        result = _numbered(atom.shape)
    elif isinstance(atom, MulExpression):
        left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        result = _numbered((*batch, left.shape[-2], 1, right.shape[-1]))
        left, right = left[..., None], right[..., None, :, :]
    elif isinstance(atom, cp.kron):
        left, right = np.atleast_2d(left)[:, None, :, None], np.atleast_2d(right)[:, None, :]
        result = _numbered(np.broadcast_shapes(left.shape, right.shape))
    else:
        left, right = left.reshape(-1, 1), right.ravel()
        result = left + right
    k, i, j = np.broadcast_arrays(result, left, right)
    return k.ravel(), i.ravel(), j.ravel()


def scaling_map(atom: Any, side: int, constant: Any) -> Forms:
    """A product whose argument `side` is constant, as a map from the entries of the other."""
    other = atom.args[1 - side]
    if type(atom) is MulExpression and all(arg.ndim in (1, 2) for arg in atom.args):
        return _matrix_map(constant, side, other.size)
    entries = product_entries(atom)
    weights = dense(constant).ravel()[entries[1 + side]]
    used = weights.nonzero()[0]
    return Forms.of_entries(entries[0][used], entries[2 - side][used], weights[used], atom.size)


def _matrix_map(constant: Any, side: int, count: int) -> Forms:
    """`constant @ other` or `other @ constant`, from the constant's nonzeros alone."""
    matrix = constant.T if side else constant
    if issparse(matrix):
        matrix = matrix.reshape((-1, matrix.shape[-1])).tocoo()
        outer, inner, weights = matrix.row.astype(np.intp), matrix.col.astype(np.intp), matrix.data
    else:
        matrix = np.atleast_2d(matrix)
        outer, inner = matrix.nonzero()
        weights = matrix[outer, inner]
    height, width = matrix.shape
    copies = count // width
    if copies > 1:
        copy = np.arange(copies)[:, None]
        if side:
            outer, inner = (copy * height + outer).ravel(), (copy * width + inner).ravel()
        else:
            outer, inner = (outer * copies + copy).ravel(), (inner * copies + copy).ravel()
        weights = np.tile(weights, copies)
    return Forms.of_entries(outer, inner, weights.astype(float, copy=False), height * copies)


def _probe(atom: Any, count: int) -> Forms:
    """Any linear atom, from its values at unit vectors."""
    rows, weights = [], []
    for entry in range(count):
        image = _evaluate(atom, np.eye(1, count, entry)[0])
        rows.append(image.nonzero()[0])
        weights.append(image[rows[-1]])
    sources = np.arange(count).repeat([len(part) for part in rows])
    return Forms.of_entries(np.concatenate(rows), sources, np.concatenate(weights), atom.size)


def _evaluate(atom: Any, entries: Floats) -> Floats:
    values, start = [], 0
    for arg in atom.args:
        values.append(entries[start : start + arg.size].reshape(arg.shape))
        start += arg.size
    return dense(atom.numeric(values)).ravel()


def _numbered(shape: tuple[int, ...]) -> Ints:
    return np.arange(math.prod(shape)).reshape(shape)
