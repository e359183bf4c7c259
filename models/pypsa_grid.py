"""A PyPSA network's passive branches: how they carry an error, and the rows that limit them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ccopt import ModelError

from .grid import Grid, abridge
from .limits import Flowgates
from .pypsa_matrices import Matrices

PASSIVE = ("Line", "Transformer")


class Branches:
    """The lines and transformers. Links are left out, since they keep their scheduled flows."""

    def __init__(self, network: Any, host: Matrices) -> None:
        self._host, self._buses = host, network.c.buses.static
        self._grids: dict[bytes, Grid] = {}
        tables, columns, rows, labels = [], [], [], []
        for kind in PASSIVE:
            static = network.c[kind].static
            is_ac = static["bus0"].map(self._buses["carrier"]) == "AC"
            impedance = static["x_pu_eff"].where(is_ac, static["r_pu_eff"])
            table = {"from_bus": static["bus0"], "to_bus": static["bus1"], "impedance": impedance}
            tables.append(pd.DataFrame(table).set_axis([f"{kind} {name}" for name in static.index]))
            columns.append(host.columns(f"{kind}-s", static.index))
            pattern = rf"{kind}-(fix-s|ext-s|v_ang|v_ang-var)-(lower|upper)"
            for name, found in host.rows(pattern, static.index).items():
                rows.append(found)
                labels += [label + " angle" * ("v_ang" in name) for label in tables[-1].index]
        self._table, self._columns = pd.concat(tables), np.hstack(columns)
        self._rows = np.hstack([np.zeros((len(host.snapshots), 0), int), *rows])
        self._labels = pd.Index(labels)

    def grid(self, t: int) -> Grid:
        """What is active in a snapshot. Its lines have no limits: see `gates`."""
        is_active = self._columns[t] >= 0
        if (key := is_active.tobytes()) not in self._grids:
            self._grids[key] = _grid(self._buses.index, self._table[is_active])
        return self._grids[key]

    def areas(self, buses: pd.Series) -> NDArray[np.intp]:
        """Snapshots by `buses`: a number for each sub-network in each snapshot."""
        places = self._buses.index.get_indexer(buses)
        islands = [self.grid(t).islands[places] for t in range(len(self._columns))]
        return np.array(islands) + len(self._buses) * np.arange(len(islands))[:, None]

    def columns(self, t: int) -> NDArray[np.intp]:
        """The host's columns for the flows on that grid's lines."""
        return self._columns[t][self._columns[t] >= 0]

    def gates(
        self, t: int, sources: pd.Series, providers: pd.Series
    ) -> tuple[Flowgates, NDArray[np.intp]]:
        """PyPSA's limits on the flows that errors can change, the upper ones first; and their rows.

        The weights are on all of the host's columns, since a capacity may be one.
        """
        host, rows = self._host, self._rows[t]
        kept = np.flatnonzero((rows >= 0) & host.is_limit[rows])
        kept = kept[np.argsort(-host.side[rows[kept]], kind="stable")]
        rows, side = rows[kept], host.side[rows[kept]]
        weights = sparse.csr_array(sparse.diags_array(side) @ host.A[rows])
        low = np.where(side < 0, -host.b[rows], -np.inf)
        high = np.where(side > 0, host.b[rows], np.inf)
        on_flows = Flowgates(weights[:, self.columns(t)], low, high, pd.RangeIndex(len(rows)))
        chosen = on_flows.exposed(self.grid(t), sources, providers).labels.to_numpy()
        return Flowgates(weights, low, high, self._labels[kept])[chosen], rows[chosen]


def _grid(buses: pd.Index, table: pd.DataFrame) -> Grid:
    impedance = table["impedance"].to_numpy(float)
    if len(wrong := table.index[(impedance == 0) | ~np.isfinite(impedance)]):
        raise ModelError(
            f"{abridge(wrong)} have no impedance, so the flows that errors cause are not known. "
            'Give each its x, or its r if its buses\' carrier is not "AC".'
        )
    usual = np.median(np.abs(impedance)) if len(table) else 1.0
    lines = table.assign(susceptance=usual / impedance)
    lines = lines.assign(low=-np.inf, high=np.inf)  # Only its power flow is used.
    return Grid("the network", pd.Series(0.0, buses), pd.DataFrame(), lines)
