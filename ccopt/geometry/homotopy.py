"""The steepest move of every length within a polyhedron, as a parametric program.

Each path maximises `slopes @ v` over `-below <= v <= above` and `faces @ v <= slacks`, as the limit
on the norm of v grows from 0. The solution is piecewise linear, and is traced exactly by pivoting,
for many paths at once. Every array but `faces` has a row per path. The largest entry in each row of
`slopes` and `faces` has size 1.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.geometry.paths import FAR

_ZERO = 1e-12  # Smaller rates and pivots are rounding.


class Piece(NamedTuple):
    """One straight piece of some paths, as in `Paths`. The moves are `origins + u * directions`."""

    pairs: Ints
    G: Floats
    H: Floats
    R: Floats
    u: Floats
    origins: Floats
    directions: Floats


def projected_path(
    faces: Floats, slopes: Floats, below: Floats, above: Floats, slacks: Floats
) -> Iterator[Piece]:
    """Under the 2-norm: the projection of `time * slopes`, by a parametric active-set method.

    Each bound and face has a *margin*: its multiplier if it is active, and else its slack. One
    whose margin falls to 0 enters or leaves the active set. Ties go to the least index, which is
    Murty's rule against cycling.
    """
    count, width = slopes.shape
    pairs, time, moves = np.arange(count), np.zeros(count), np.zeros_like(slopes)
    margins = np.hstack([above, below, slacks])
    active = np.zeros(margins.shape, dtype=bool)
    while len(pairs):
        free, every = ~(active[:, :width] | active[:, width : 2 * width]), np.arange(len(pairs))
        speeds, multipliers = _project(slopes * free, faces, free, active[:, 2 * width :])
        bound_multipliers = slopes - multipliers @ faces
        rates = np.where(
            active,
            np.hstack([bound_multipliers, -bound_multipliers, multipliers]),
            np.hstack([-speeds, speeds, -speeds @ faces.T]),
        )
        ratios = _ratios(margins, -rates)
        switched = ratios.argmin(axis=1)
        steps, H = ratios[every, switched], np.linalg.norm(speeds, axis=1)
        at = np.flatnonzero((steps > 0) & (H > _ZERO))
        origins, u = moves[at] - time[at, None] * speeds[at], (time + steps)[at] * H[at]
        G, R = np.einsum("ij,ij->i", slopes[at], origins), np.linalg.norm(origins, axis=1)
        yield Piece(pairs[at], G, H[at], R, u.clip(0, FAR), origins, speeds[at] / H[at, None])
        active[every, switched] ^= True
        going, steps = steps < np.inf, np.where(steps < np.inf, steps, 0)
        time += steps
        moves += (steps * (H > _ZERO))[:, None] * speeds
        margins += steps[:, None] * rates * (np.abs(rates) > _ZERO)
        margins[every, switched] = 0
        if not going.all():
            state = pairs, time, moves, margins, active, slopes
            pairs, time, moves, margins, active, slopes = (array[going] for array in state)


def _project(slopes: Floats, faces: Floats, free: Mask, active: Mask) -> tuple[Floats, Floats]:
    """The slopes' part along the active faces, and the multipliers of those. By Gram-Schmidt."""
    (count, width), most = slopes.shape, active.sum(axis=1).max()
    multipliers = np.zeros(active.shape)
    if not most:
        return slopes, multipliers
    slots = np.arange(count)[:, None], np.argsort(~active, axis=1)[:, :most]
    Q, R = np.empty((count, most + 1, width)), np.zeros((count, most + 1, most + 1))
    Q[:, :most], Q[:, most] = faces[slots[1]] * free[:, None] * active[slots][..., None], slopes
    for k in range(most + 1):
        for _ in range(2 if k else 0):  # A second pass restores orthogonality.
            parts = np.einsum("ijk,ik->ij", Q[:, :k], Q[:, k])
            Q[:, k] -= np.einsum("ijk,ij->ik", Q[:, :k], parts)
            R[:, :k, k] += parts
        if k < most:
            sizes = np.linalg.norm(Q[:, k], axis=1)
            R[:, k, k] = np.where(sizes > 0, sizes, 1)
            Q[:, k] /= R[:, k, k, None]
    found = R[:, :most, most]
    for k in reversed(range(most)):
        found[:, k] /= R[:, k, k]
        found[:, :k] -= R[:, :k, k] * found[:, k, None]
    multipliers[slots] = found
    return Q[:, most], multipliers


def linear_path(
    norm: float, faces: Floats, slopes: Floats, below: Floats, above: Floats, slacks: Floats
) -> Iterator[Piece]:
    """Under the 1-norm or the ∞-norm: the dual simplex method, with the length as parameter.

    No coordinate moves by more than the length. The 1-norm splits each into its two signs, and
    adds a row for their sum.
    """
    count, width = slopes.shape
    growth = np.zeros(len(faces))  # Of each row's limit, with the length.
    if norm == 1:
        faces = np.vstack([np.hstack([faces, -faces]), np.ones(2 * width)])
        slopes, above = np.hstack([slopes, -slopes]), np.hstack([above, below])
        slacks, growth = np.column_stack([slacks, np.zeros(count)]), np.append(growth, 1)
        below = np.zeros_like(above)
    m, n = faces.shape
    # The basic variables and the gain change by `tableau` times the others and the length.
    tableau = np.zeros((count, m + 1, n + 1))
    tableau[:, :m], tableau[:, m, :n] = np.column_stack([-faces, growth]), slopes
    # By place, with the basic variables last: which each is, its value and its two bounds.
    variables = np.tile(np.arange(n + m), (count, 1))
    values = np.hstack([np.zeros_like(slopes), slacks])
    below, above = np.hstack([below, 0 * slacks]), np.hstack([above, slacks + np.inf])
    pairs, sides = np.arange(count), np.sign(slopes)
    length, gain, ties = np.zeros(count), np.zeros(count), np.random.default_rng(0)
    if norm == 1:  # The steepest coordinate that can move takes all the length.
        steepest = np.where(above[:, :n] > 0, slopes, -np.inf).argmax(axis=1)
        _pivot(tableau, (variables, values, below, above), pairs, np.full(count, m - 1), steepest)
        sides[:] = -1
    while len(pairs):
        every, now = np.arange(len(pairs)), length[:, None]
        ends = np.where(sides > 0, above[:, :n], below[:, :n])
        outer = sides * (now < ends)
        changes = np.einsum("ijk,ik->ij", tableau[..., :n], outer) + tableau[..., n]
        inner, H = changes[:, :m], changes[:, m]
        rising, speeds = inner > 0, np.abs(inner)
        ahead = np.where(rising, values[:, n:], -values[:, n:])
        ratios = np.minimum(
            _ratios(np.where(rising, above[:, n:], below[:, n:]) - ahead, speeds),
            _ratios(now - ahead, (speeds - 1) * (variables[:, n:] < n)),
        )
        leaving = ratios.argmin(axis=1)
        blocked = ratios[every, leaving]
        steps = np.minimum(blocked, np.where(outer != 0, ends - now, np.inf).min(axis=1))
        rates = np.hstack([outer, inner])
        at = np.flatnonzero((steps > 0) & (H > _ZERO))
        both = np.empty((2, len(at), n + m))
        both[:, np.arange(len(at))[:, None], variables[at]] = values[at], rates[at]
        both = both[..., :width] - (both[..., width:n] if norm == 1 else 0)
        yield Piece(pairs[at], gain[at], H[at], length[at], steps[at].clip(0, FAR), *both)
        going = (steps < np.inf) & (H > _ZERO)
        steps = np.where(going, steps, 0)
        length, gain, values = length + steps, gain + steps * H, values + steps[:, None] * rates

        at = np.flatnonzero(going & (blocked <= steps))
        out, side = leaving[at], np.sign(inner[at, leaving[at]])
        # Of the variables that can push the blocked one back, that which loses least enters.
        pulls = tableau[at, out, :n] * side[:, None]
        pulls = np.where(sides[at] == 0, np.abs(pulls), pulls * sides[at])
        costs = np.abs(tableau[at, m, :n]) + 1e-15 * ties.uniform(1, 2, n)
        entering = _ratios(costs, pulls * (above[at, :n] + below[at, :n] > 0)).argmin(axis=1)
        _pivot(tableau, (variables, values, below, above), at, out, entering)
        sides[at, entering] = side
        if not going.all():
            state = pairs, tableau, variables, values, below, above, sides, length, gain
            pairs, tableau, variables, values, below, above, sides, length, gain = (
                array[going] for array in state
            )


def _pivot(tableau: Floats, by_place: Any, at: Ints, rows: Ints, columns: Ints) -> None:
    """A pivot in each of the tableaux `at`."""
    places = tableau.shape[2] - 1 + rows
    for array in by_place:
        array[at, columns], array[at, places] = array[at, places], array[at, columns]
    pivots, column = tableau[at, rows, columns][:, None], tableau[at, :, columns]
    row = -tableau[at, rows] / pivots
    row[np.arange(len(at)), columns] = 1 / pivots[:, 0]
    tableau[at, :, columns] = 0
    tableau[at] += column[:, :, None] * row[:, None]
    tableau[at, rows] = row


def _ratios(gaps: Floats, speeds: Floats) -> Floats:
    """The ratio test: how long each gap takes to close at its speed."""
    ratios = np.full(gaps.shape, np.inf)
    return np.divide(np.maximum(gaps, 0), speeds, out=ratios, where=speeds > _ZERO)
