"""Whether a convex model has an improving ray: a direction of recession that lowers the cost.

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
    zero_rows = [] if host.quadratic is None else [host.quadratic]  # Rows that a ray keeps at 0.
    if (plain := second_order(host.cones)) is not None:
        # In `‖v‖² <= u * 1`, v stays at 0. A solver would find that only to half its digits.
        (u, _), (w, _) = plain.factors
        constant = np.zeros(len(plain.sizes), dtype=bool)
        constant[plain.rotated] = np.minimum(np.diff(u.indptr), np.diff(w.indptr)) == 0
        zero_rows.append(plain.matrix[constant[plain.owners] & plain.in_norm])
    host = replace(host, cones=host.cones and replace(host.cones, offset=0 * host.cones.offset))
    # Likewise for a row that another cone holds below the geometric mean of two others, if one of
    # those is constant or does not move.
    groups = curved_cones(host.cones)
    nonpositive_rows: list[csr_array] = []
    held = [np.zeros(len(group.means.v), dtype=bool) for group in groups]
    moves = [np.diff(group.matrix.indptr) > 0 for group in groups]
    step = None
    while True:
        is_final = step is not None
        for group, known, moving in zip(groups, held, moves, strict=True):
            means = group.means
            if (new := ~known & ~(moving[means.u] & moving[means.w])).any():
                (zero_rows if group.is_even else nonpositive_rows).append(
                    group.matrix[means.v[new]]
                )
                known |= new
                is_final = False
        if is_final:
            return True
        if (step := _descent_direction(host, zero_rows, nonpositive_rows, clock)) is None:
            return False
        moves = [group.at(step) > _NOISE for group in groups]


def _descent_direction(
    host: Host, zero_rows: list[csr_array], nonpositive_rows: list[csr_array], clock: Clock
) -> Floats | None:
    """A step that lowers the cost, and keeps these further rows at 0, and at most 0."""
    cones = host.cones
    matrix = sparse.vstack([host.matrix, *zero_rows, *nonpositive_rows], format="csr")
    largest = abs(matrix).max(axis=1).toarray()
    zeros = np.zeros(matrix.shape[0] - len(host.row_lower))
    least = np.where(np.arange(len(zeros)) < sum(part.shape[0] for part in zero_rows), 0.0, -np.inf)
    # Columns without a cost may have to move much further, which the simplex method can follow.
    reach = np.where((host.cost == 0) & (cones is None), np.inf, 1.0)
    steps = Host(
        host.cost,
        np.where(np.isfinite(host.lower), 0.0, -reach),
        np.where(np.isfinite(host.upper), 0.0, reach),
        np.zeros(host.size, dtype=bool),
        sparse.diags_array(1 / np.where(largest > 0, largest, 1.0)) @ matrix,
        np.concatenate([np.where(np.isfinite(host.row_lower), 0.0, -np.inf), least]),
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
