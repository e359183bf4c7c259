"""Whether a convex model has a direction in which its cost falls for ever.

A solver says "unbounded" of any model whose optimum is too far off for it. A ray is the proof.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ccopt.program.host import Host
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clock import Clock
from ccopt.solvers.interface import Request
from ccopt.solvers.working_model import WorkingModel

_NOISE = 1e-6  # In a step of length 1, and in the sum of its costs.


def has_ray(host: Host, clock: Clock) -> bool:
    """Minimises the cost over the steps of length 1 that never leave the feasible set."""
    level = [] if host.quadratic is None else [host.quadratic]  # Rows that a ray keeps at 0.
    cones = host.cones
    if cones is not None:
        # In `‖v‖² <= u * 1`, v stays at 0. A solver would find that only to half its digits.
        (u, _), (w, _) = cones.factors
        constant = np.zeros(len(cones.sizes), dtype=bool)
        constant[cones.rotated] = np.minimum(np.diff(u.indptr), np.diff(w.indptr)) == 0
        level.append(cones.matrix[constant[cones.owners] & cones.in_norm])
        cones = replace(cones, offset=np.zeros(len(cones.offset)))
    matrix = sparse.vstack([host.matrix, *level], format="csr")
    largest = abs(matrix).max(axis=1).toarray()
    zeros = np.zeros(matrix.shape[0] - len(host.row_lower))
    # Columns without a cost may have to move much further, which the simplex method can follow.
    reach = np.where((host.cost == 0) & (cones is None), np.inf, 1.0)
    steps = Host(
        host.cost,
        np.where(np.isfinite(host.lower), 0.0, -reach),
        np.where(np.isfinite(host.upper), 0.0, reach),
        np.zeros(host.size, dtype=bool),
        sparse.diags_array(1 / np.where(largest > 0, largest, 1.0)) @ matrix,
        np.concatenate([np.where(np.isfinite(host.row_lower), 0.0, -np.inf), zeros]),
        np.concatenate([np.where(np.isfinite(host.row_upper), 0.0, np.inf), zeros]),
        cones=cones,
    )
    solver = Solvers().backends(integer=False, curved=cones is not None)[0]
    request = Request(clock.remaining, 0.0, stop=lambda: clock.expired)
    step = solver.solve(WorkingModel(steps), request).x
    if step is None:
        return False
    step = np.where(np.abs(step) > _NOISE, step, 0.0)
    return bool(host.cost @ step < -_NOISE * (np.abs(host.cost) @ np.abs(step)))
