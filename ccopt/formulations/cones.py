"""Epigraphs of norms and hypographs of geometric means, as rows and second-order cones."""

import math
from fractions import Fraction

import numpy as np

from ccopt.data.arrays import Ints
from ccopt.program.affine import Affine, Slots
from ccopt.solvers.working_model import WorkingModel

# A norm's column stays this much above the norm, so that it is still an upper bound when the cone
# holds only to a solver's tolerance.
NORM_MARGIN = 1e-7


def bound_norms(
    model: WorkingModel, entries: Affine, owners: Ints, count: int, order: float
) -> Ints:
    """A persistent column above the norm of each of `count` vectors. `owners` is sorted."""
    bounds, lengths = (
        model.add_columns(count, persistent=True),
        np.bincount(owners, minlength=count),
    )
    is_long = lengths[owners] > 1
    if order == 2 and is_long.any():
        slots = model.shorten(entries.take(np.flatnonzero(is_long)))
        long = np.flatnonzero(lengths > 1)
        for owner, end in zip(long, np.cumsum(lengths[long]), strict=True):
            head = Slots(bounds[[owner]], np.array([1 - NORM_MARGIN]), np.zeros(1))
            model.cones.append(Slots.stack([head, slots[end - lengths[owner] : end]]))
        entries, owners = entries.take(np.flatnonzero(~is_long)), owners[~is_long]
    sizes = Affine.of(bounds[owners])
    if order not in (2, math.inf) and is_long.any():
        sizes = Affine.of(model.add_columns(len(owners), persistent=True))
        model.require(Affine.of(bounds) - sizes.summed(owners, count), persistent=True)
    if len(owners):
        model.require(Affine.stack([sizes - entries, sizes + entries]), persistent=True)
    return bounds


def require_below_mean(model: WorkingModel, z: Affine, u: Affine, v: Affine, share: float) -> None:
    """`0 <= z <= u**share * v**(1 - share)`, entry by entry, by a tower of square roots.

    With `share` rounded to a fraction a / b, that is
    `z**(2**k) <= u**a * v**(b - a) * z**(2**k - b)`.
    """
    a, b = Fraction(share).limit_denominator(2**14).as_integer_ratio()
    total, count = 1 << (b - 1).bit_length(), len(z)
    terms = [(u, a), (v, b - a), (z, total - b)]
    for _ in range(total.bit_length() - 1):
        odd = [term for term, weight in terms if weight % 2]
        terms = [(term, weight // 2) for term, weight in terms]
        for one, other in zip(odd[::2], odd[1::2], strict=True):
            root = Affine.of(model.add_columns(count, persistent=True))
            slots = model.shorten(Affine.stack([one + other, one - other, root * 2.0]))
            model.cones += [slots[np.arange(3) * count + entry] for entry in range(count)]
            terms.append((root, 1))
    model.require(next(term for term, weight in terms if weight) - z, persistent=True)
