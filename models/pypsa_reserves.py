"""The reserves that a PyPSA network keeps between calls, and the ramps that start from them."""

from typing import Any

import numpy as np
import pandas as pd

from .pypsa_matrices import Matrices

_BLANKS = {"p_cap": np.inf, "p_scheduled": np.nan}
_SAME = 1e-6  # A file may hold single precision.


def write(network: Any, tables: dict[str, pd.DataFrame]) -> None:
    """Snapshots that were not solved keep what they had. `p_scheduled` records which dispatch the
    tables belong to, since PyPSA's own solves overwrite `p` and leave them."""
    if network.has_scenarios:
        return
    dynamic, like = network.c.generators.dynamic, tables["p_cap"]
    for name, table in (tables | {"p_scheduled": dynamic["p"].reindex_like(like)}).items():
        whole = dynamic.get(name, pd.DataFrame(dtype=float))
        whole = whole.reindex(index=network.snapshots, columns=table.columns)
        whole = whole.fillna(_BLANKS.get(name, 0.0))
        whole.loc[table.index] = table.to_numpy()
        dynamic[name] = whole


def after_earlier_reserves(network: Any, host: Matrices) -> Matrices:
    """PyPSA's first ramps start from `p` in the snapshot before. These start from anywhere within
    the reserves that an earlier call holds there, unless that dispatch has been replaced since."""
    generators = network.c.generators
    before = network.snapshots.get_indexer(host.snapshots[:1])[0] - 1
    if network.has_scenarios or before < 0:
        return host
    names = generators.static.index
    p, scheduled, up, down = (
        generators.dynamic.get(name, pd.DataFrame())
        .reindex(index=network.snapshots, columns=names)
        .to_numpy(float)[before]
        for name in ("p", "p_scheduled", "reserve_up", "reserve_down")
    )
    is_known = np.isfinite(scheduled)
    if not np.allclose(p[is_known], scheduled[is_known], _SAME, _SAME):
        return host
    columns, sign = host.columns("Generator-p", names)[0], generators.static["sign"].to_numpy(float)
    margins = np.zeros(len(host.b))
    for rows in host.rows("Generator-p-ramp_limit.*", names).values():
        for g in np.flatnonzero((rows[0] >= 0) & (columns >= 0) & is_known & (up + down > 0)):
            # A limit on rising is tightest if the unit was at its lowest.
            rise = host.A[rows[0, g], columns[g]] / sign[g]
            margins[rows[0, g]] = max(rise * down[g], -rise * up[g])
    return host.tightened(margins)
