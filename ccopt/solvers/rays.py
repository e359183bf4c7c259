"""Whether a convex model has a direction in which its cost falls for ever.

A solver says "unbounded" of any model whose optimum is too far off for it. A ray is the proof.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats
from ccopt.program.cones import curved_cones, second_order
from ccopt.program.host import Host
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clock import Clock
from ccopt.solvers.interface import Request
from ccopt.solvers.working_model import WorkingModel

_NOISE = 1e-6  # In a step of length 1, and in the sum of its costs.


def has_ray(host: Host, clock: Clock) -> bool:
    """Minimises the cost over the steps of length 1 that never leave the feasible set."""
    level = [] if host.quadratic is None else [host.quadratic]  # Rows that a ray keeps at 0.
    if (plain := second_order(host.cones)) is not None:
        # In `‖v‖² <= u * 1`, v stays at 0. A solver would find that only to half its digits.
        (u, _), (w, _) = plain.factors
        constant = np.zeros(len(plain.sizes), dtype=bool)
        constant[plain.rotated] = np.minimum(np.diff(u.indptr), np.diff(w.indptr)) == 0
        level.append(plain.matrix[constant[plain.owners] & plain.in_norm])
    host = replace(host, cones=host.cones and replace(host.cones, offset=0 * host.cones.offset))
    # Likewise for the mean of two rows of another cone, if one is constant or does not move.
    groups = curved_cones(host.cones)
    falling: list[csr_array] = []
    held = [np.zeros(len(group.means.v), dtype=bool) for group in groups]
    moves = [np.diff(group.matrix.indptr) > 0 for group in groups]
    step = None
    while True:
        is_settled = step is not None
        for group, known, moving in zip(groups, held, moves, strict=True):
            means = group.means
            if (new := ~known & ~(moving[means.u] & moving[means.w])).any():
                (level if group.is_even else falling).append(group.matrix[means.v[new]])
                known |= new
                is_settled = False
        if is_settled:
            return True
        if (step := _falling_step(host, level, falling, clock)) is None:
            return False
        moves = [group.at(step) > _NOISE for group in groups]


def _falling_step(
    host: Host, level: list[csr_array], falling: list[csr_array], clock: Clock
) -> Floats | None:
    """A step that lowers the cost, keeps the rows `level` at 0, and raises none of `falling`."""
    cones = host.cones
    matrix = sparse.vstack([host.matrix, *level, *falling], format="csr")
    largest = abs(matrix).max(axis=1).toarray()
    zeros = np.zeros(matrix.shape[0] - len(host.row_lower))
    floors = np.where(np.arange(len(zeros)) < sum(part.shape[0] for part in level), 0.0, -np.inf)
    # Columns without a cost may have to move much further, which the simplex method can follow.
    reach = np.where((host.cost == 0) & (cones is None), np.inf, 1.0)
    steps = Host(
        host.cost,
        np.where(np.isfinite(host.lower), 0.0, -reach),
        np.where(np.isfinite(host.upper), 0.0, reach),
        np.zeros(host.size, dtype=bool),
        sparse.diags_array(1 / np.where(largest > 0, largest, 1.0)) @ matrix,
        np.concatenate([np.where(np.isfinite(host.row_lower), 0.0, -np.inf), floors]),
        np.concatenate([np.where(np.isfinite(host.row_upper), 0.0, np.inf), zeros]),
        cones=cones,
    )
    solver = Solvers().backends(integer=False, curved=cones is not None)[0]
    request = Request(clock.remaining, 0.0, stop=lambda: clock.expired)
    step = solver.solve(WorkingModel(steps), request).x
    if step is None:
        return None
    step = np.where(np.abs(step) > _NOISE, step, 0.0)
    return step if host.cost @ step < -_NOISE * (np.abs(host.cost) @ np.abs(step)) else None
