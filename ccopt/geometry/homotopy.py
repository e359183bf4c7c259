"""The best move of every length within a polyhedron, by pivoting, for many samples at once.

Each path maximises `slopes @ v` over `-below <= v <= above` and `faces @ v <= slacks`, as the limit
on the norm of v grows from 0. Every array but `faces` has a row per path. Rows have size 1.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.geometry.paths import FAR

_ZERO = 1e-12  # Smaller rates and pivots are rounding.


class Stretch(NamedTuple):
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
) -> Iterator[Stretch]:
    """Under the 2-norm: the projection of `time * slopes`, by an active-set method.

    Each bound and face has a level: its multiplier if it is active, and else its slack. A level
    that falls to 0 switches. Ties go to the least index, which is Murty's rule against cycling.
    """
    count, width = slopes.shape
    pairs, time, moves = np.arange(count), np.zeros(count), np.zeros_like(slopes)
    levels = np.hstack([above, below, slacks])
    active = np.zeros(levels.shape, dtype=bool)
    while len(pairs):
        free, every = ~(active[:, :width] | active[:, width : 2 * width]), np.arange(len(pairs))
        speeds, prices = _project(slopes * free, faces, free, active[:, 2 * width :])
        pushes = slopes - prices @ faces
        rates = np.where(
            active,
            np.hstack([pushes, -pushes, prices]),
            np.hstack([-speeds, speeds, -speeds @ faces.T]),
        )
        waits = _waits(levels, -rates)
        switched = waits.argmin(axis=1)
        steps, H = waits[every, switched], np.linalg.norm(speeds, axis=1)
        at = np.flatnonzero((steps > 0) & (H > _ZERO))
        origins, u = moves[at] - time[at, None] * speeds[at], (time + steps)[at] * H[at]
        G, R = np.einsum("ij,ij->i", slopes[at], origins), np.linalg.norm(origins, axis=1)
        yield Stretch(pairs[at], G, H[at], R, u.clip(0, FAR), origins, speeds[at] / H[at, None])
        active[every, switched] ^= True
        going, steps = steps < np.inf, np.where(steps < np.inf, steps, 0)
        time += steps
        moves += (steps * (H > _ZERO))[:, None] * speeds
        levels += steps[:, None] * rates * (np.abs(rates) > _ZERO)
        levels[every, switched] = 0
        if not going.all():
            state = pairs, time, moves, levels, active, slopes
            pairs, time, moves, levels, active, slopes = (array[going] for array in state)


def _project(slopes: Floats, faces: Floats, free: Mask, active: Mask) -> tuple[Floats, Floats]:
    """The slopes' part along the active faces, and the multipliers of those. By Gram-Schmidt."""
    (count, width), most = slopes.shape, active.sum(axis=1).max()
    prices = np.zeros(active.shape)
    if not most:
        return slopes, prices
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
    prices[slots] = found
    return Q[:, most], prices


def linear_path(
    norm: float, faces: Floats, slopes: Floats, below: Floats, above: Floats, slacks: Floats
) -> Iterator[Stretch]:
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
    # By place, with the basic variables last: which each is, its value and its two rooms.
    names = np.tile(np.arange(n + m), (count, 1))
    values = np.hstack([np.zeros_like(slopes), slacks])
    below, above = np.hstack([below, 0 * slacks]), np.hstack([above, slacks + np.inf])
    pairs, sides = np.arange(count), np.sign(slopes)
    length, gain, ties = np.zeros(count), np.zeros(count), np.random.default_rng(0)
    if norm == 1:  # The steepest coordinate that has room takes all the length.
        steepest = np.where(above[:, :n] > 0, slopes, -np.inf).argmax(axis=1)
        _exchange(tableau, (names, values, below, above), pairs, np.full(count, m - 1), steepest)
        sides[:] = -1
    while len(pairs):
        every, now = np.arange(len(pairs)), length[:, None]
        ends = np.where(sides > 0, above[:, :n], below[:, :n])
        outer = sides * (now < ends)
        changes = np.einsum("ijk,ik->ij", tableau[..., :n], outer) + tableau[..., n]
        inner, H = changes[:, :m], changes[:, m]
        rising, speeds = inner > 0, np.abs(inner)
        ahead = np.where(rising, values[:, n:], -values[:, n:])
        waits = np.minimum(
            _waits(np.where(rising, above[:, n:], below[:, n:]) - ahead, speeds),
            _waits(now - ahead, (speeds - 1) * (names[:, n:] < n)),
        )
        leaving = waits.argmin(axis=1)
        blocked = waits[every, leaving]
        steps = np.minimum(blocked, np.where(outer != 0, ends - now, np.inf).min(axis=1))
        rates = np.hstack([outer, inner])
        at = np.flatnonzero((steps > 0) & (H > _ZERO))
        both = np.empty((2, len(at), n + m))
        both[:, np.arange(len(at))[:, None], names[at]] = values[at], rates[at]
        both = both[..., :width] - (both[..., width:n] if norm == 1 else 0)
        yield Stretch(pairs[at], gain[at], H[at], length[at], steps[at].clip(0, FAR), *both)
        going = (steps < np.inf) & (H > _ZERO)
        steps = np.where(going, steps, 0)
        length, gain, values = length + steps, gain + steps * H, values + steps[:, None] * rates

        at = np.flatnonzero(going & (blocked <= steps))
        out, side = leaving[at], np.sign(inner[at, leaving[at]])
        # Of the variables that can push the blocked one back, that which loses least enters.
        pulls = tableau[at, out, :n] * side[:, None]
        pulls = np.where(sides[at] == 0, np.abs(pulls), pulls * sides[at])
        costs = np.abs(tableau[at, m, :n]) + 1e-15 * ties.uniform(1, 2, n)
        entering = _waits(costs, pulls * (above[at, :n] + below[at, :n] > 0)).argmin(axis=1)
        _exchange(tableau, (names, values, below, above), at, out, entering)
        sides[at, entering] = side
        if not going.all():
            state = pairs, tableau, names, values, below, above, sides, length, gain
            pairs, tableau, names, values, below, above, sides, length, gain = (
                array[going] for array in state
            )


def _exchange(tableau: Floats, by_place: Any, at: Ints, rows: Ints, columns: Ints) -> None:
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


def _waits(gaps: Floats, speeds: Floats) -> Floats:
    """How long each gap takes to close."""
    waits = np.full(gaps.shape, np.inf)
    return np.divide(np.maximum(gaps, 0), speeds, out=waits, where=speeds > _ZERO)
