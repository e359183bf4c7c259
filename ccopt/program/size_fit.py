"""The least squares behind `sizes`: column sizes at which the terms of each row are alike."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.affine import totals

ONE = -1  # The column of the constants.
DEMAND, LIMIT = 1, -1  # A term's `side`.
KNOWN_WEIGHT = 100.0  # Of a decision's value in an earlier solve. An ordinary term has weight 1.
FAINT_WEIGHT = 1e-4  # Decides only where nothing else does.
_MOST_FITS, _MOST_SWEEPS = 3, 60


@dataclass(frozen=True, eq=False)
class Terms:
    """Terms `size * x[column] * x[partner]**power`, which should be alike within each row."""

    row: Ints
    column: Ints
    partner: Ints
    size: Floats
    weight: Floats
    side: Ints  # Whether the other terms are at least or at most this one, or 0 for neither.
    loose: Mask
    power: Floats

    @staticmethod
    def of(
        row: Ints,
        column: Any,
        size: Any,
        weight: Any,
        *,
        partner: Any = ONE,
        side: Any = 0,
        loose: Any = False,
        power: Any = 1.0,
    ) -> "Terms":
        given = (row, column, partner, size, weight, side, loose, power)
        parts: list[Any] = [
            part if getattr(part, "ndim", 0) else np.array(part).repeat(len(row)) for part in given
        ]
        return Terms(*parts)

    @staticmethod
    def join(parts: Sequence["Terms"]) -> "Terms":
        return Terms(
            *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Terms))
        )


def fit_sizes(terms: Terms, weights: Floats, width: int, conflict: int) -> Floats:
    """The base-2 logarithm of each column's size.

    It is fitted again while a demand or a limit is missed by more than a factor `2**conflict`.
    """
    logs = np.log2(terms.size)
    fitted = _least_squares(terms, logs, weights, width)
    for _ in range(_MOST_FITS - 1):
        levels = logs + fitted[terms.column] + terms.power * fitted[terms.partner]
        largest = np.full(terms.row.max(initial=0) + 1, -np.inf)
        np.maximum.at(largest, terms.row, np.where(terms.side == 0, levels, -np.inf))
        # It is the largest demand that counts, and else the least limit: not their mean.
        missed = np.where(weights > 0, terms.side * (levels - largest[terms.row]), 0.0)
        conflicts = terms.side[missed > conflict]
        if not len(conflicts):
            break
        unmet = (terms.side == conflicts.max()) & (missed >= 0)
        met = (terms.side != 0) & ~unmet & (weights < KNOWN_WEIGHT)
        if not met.any():
            break
        weights = np.where(met, np.minimum(weights, FAINT_WEIGHT), weights)
        fitted = _least_squares(terms, logs, weights, width)
    return fitted


def _least_squares(terms: Terms, logs: Floats, weights: Floats, width: int) -> Floats:
    """The c that minimises `sum(weights * (logs + c[column] + power * c[partner] - r[row])**2)`.

    By conjugate gradients on the normal equations, with r eliminated. c[-1] is 0, but they converge
    sooner with it left free: adding one number to every c changes nothing, so it is taken off last.
    """
    rows, columns, height = terms.row, terms.column % width, terms.row.max(initial=0) + 1
    products = np.flatnonzero(terms.partner != ONE)
    partners, powers = terms.partner[products], terms.power[products]
    row_weight = np.maximum(totals(rows, weights, height), 1e-12)
    column_weight = totals(columns, weights, width) + totals(
        partners, weights[products] * powers, width
    )
    unseen, column_weight = column_weight == 0, np.maximum(column_weight, 1e-12)

    def pull(entries: Floats) -> Floats:
        forces = weights * (entries - (totals(rows, weights * entries, height) / row_weight)[rows])
        pulled = totals(columns, forces, width)
        if len(products):
            pulled += totals(partners, forces[products] * powers, width)
            pulled[ONE] -= (forces[products] * powers).sum()
        return pulled

    def levels(fitted: Floats) -> Floats:
        entries = fitted[columns]
        entries[products] += powers * (fitted[partners] - fitted[ONE])
        return entries

    residual = -pull(logs)
    fitted, direction, previous = np.zeros(width), np.zeros(width), np.inf
    for _ in range(_MOST_SWEEPS):
        step = residual / column_weight
        if np.abs(step).max() < 1e-4:
            break
        product = float(residual @ step)
        direction, previous = step + product / previous * direction, product
        pulled = pull(levels(direction))
        length = product / (direction @ pulled)
        fitted, residual = fitted + length * direction, residual - length * pulled
    return np.where(unseen, 0.0, fitted - fitted[ONE])
