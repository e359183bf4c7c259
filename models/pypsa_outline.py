"""What a result keeps of its PyPSA network."""

from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from ccopt.reports.first_page import Baseline

from .pypsa_grid import PASSIVE
from .pypsa_matrices import Matrices
from .pypsa_model import NetworkModel


@dataclass(eq=False)
class Outline:
    """Copies, since the user may change the network afterwards.

    Attributes:
        certain: PyPSA's own model, and `baseline` its optimum once that is asked for.
        errors: The user's samples, before any cap: a table for each of their distinct sets.
        has_caps: As in `NetworkModel`.
        parts: By snapshot with errors, the uncertain generators and loads by name.
        fitted: The same snapshots' samples.
        capacities: By extendable component: its size `before`, that `chosen`, and their `unit`.
        supply: By snapshot and carrier.
        totals: By snapshot: the `load`, the reserves, and what is `curtailed` of uncertain output.
        branches: Their buses, and their highest `loading`.
    """

    name: str
    size: str
    snapshots: pd.Index
    certain: cp.Problem
    errors: list[pd.DataFrame]
    baseline: Baseline | None = None
    has_caps: bool = False
    parts: dict[Any, pd.DataFrame] = field(default_factory=dict)
    fitted: dict[Any, pd.DataFrame] = field(default_factory=dict)
    capacities: pd.DataFrame = field(default_factory=pd.DataFrame)
    supply: pd.DataFrame = field(default_factory=pd.DataFrame)
    totals: pd.DataFrame = field(default_factory=pd.DataFrame)
    branches: pd.DataFrame = field(default_factory=pd.DataFrame)
    drawing: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        network: Any,
        host: Matrices,
        model: NetworkModel,
        tables: list[pd.DataFrame],
        *,
        is_solved: bool,
    ) -> "Outline":
        parts, c = model.parts, network.c
        x = host.variable(host.lower, host.upper)
        certain = cp.Problem(cp.Minimize(host.cost(x)), host.constraints(x))
        errors = [*{id(table): table for table in tables if table.size}.values()]
        size = f"Buses: {len(c.buses.names):,}. Generators: {len(c.generators.names):,}."
        outline = cls(network.name or "the network", size, network.snapshots, certain, errors)
        outline.has_caps = model.has_caps
        if not is_solved or network.has_scenarios:
            return outline
        snapshots = host.snapshots
        outline.capacities = _capacities(network)
        outline.supply = _supply(network, snapshots)
        outline.branches = pd.concat([_branches(network, kind, snapshots) for kind in PASSIVE])
        outline.totals = pd.DataFrame({"load": -_injections(c.loads, snapshots).sum(axis=1)})
        ends = c.links.static[["bus0", "bus1"]].set_axis(["from_bus", "to_bus"], axis=1)
        outline.drawing = {
            "positions": c.buses.static[["x", "y"]].copy(),
            "dc_lines": ends[
                c.links.static["active"] & ends.isin(c.buses.static.index).all(axis=1)
            ],
        }
        if parts.empty:
            return outline
        for t, own in parts.set_index("name").groupby("t"):
            outline.parts[snapshots[t]], outline.fitted[snapshots[t]] = own, tables[t]
        for name in "reserve_up", "reserve_down":
            outline.totals[name] = c.generators.dynamic[name].loc[snapshots].sum(axis=1)
        farms = parts[parts["column"] >= 0]
        curtailed = farms["forecast"] - np.asarray(model.x.value)[farms["column"]]
        outline.totals["curtailed"] = np.bincount(farms["t"], curtailed.clip(0), len(snapshots))
        outline.drawing["farms"] = farms["bus"].unique()
        return outline


def _injections(component: Any, snapshots: pd.Index) -> pd.DataFrame:
    static = component.static[component.static["active"]]
    power = component.dynamic["p"].reindex(index=snapshots, columns=static.index, fill_value=0.0)
    return power * static["sign"]


def _supply(network: Any, snapshots: pd.Index) -> pd.DataFrame:
    tables = []
    for component in network.c.generators, network.c.storage_units, network.c.stores:
        power = _injections(component, snapshots)
        carriers = component.static["carrier"][power.columns]
        tables.append(
            power.set_axis(carriers.mask(carriers == "", power.columns.to_numpy()), axis=1)
        )
    return pd.concat(tables, axis=1).T.groupby(level=0, sort=False).sum().T


def _branches(network: Any, kind: str, snapshots: pd.Index) -> pd.DataFrame:
    static = network.c[kind].static
    static = static[static["active"]]
    flow = network.c[kind].dynamic["p0"].reindex(index=snapshots, columns=static.index)
    limit = network.get_switchable_as_dense(kind, "s_max_pu", snapshots) * static["s_nom_opt"]
    loading = (flow.abs() / limit[static.index]).max()
    table = pd.DataFrame({"from_bus": static["bus0"], "to_bus": static["bus1"], "loading": loading})
    return table.set_axis([f"{kind} {name}" for name in static.index])


def _capacities(network: Any) -> pd.DataFrame:
    rows = {}
    for c in network.components.values():
        for size, unit in ("p_nom", "MW"), ("s_nom", "MVA"), ("e_nom", "MWh"):
            if f"{size}_extendable" in c.static:
                is_chosen = c.static[f"{size}_extendable"] & c.static["active"]
                for name, own in c.static[is_chosen].iterrows():
                    rows[f"{c.name} {name}"] = own[size], own[f"{size}_opt"], unit
    return pd.DataFrame(rows.values(), [*rows], ["before", "chosen", "unit"])
