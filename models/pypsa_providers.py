"""Which of a PyPSA network's generators may hold reserve, at what price, and within which rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ccopt import InputError, ModelError

from .grid import RESERVE_COST_SHARE, abridge
from .pypsa_errors import dense, label, rows_by_snapshot
from .pypsa_grid import Branches
from .pypsa_matrices import Matrices

# PyPSA's rows on a generator's output, which must hold wherever it is within its reserves.
_OPERATING_LIMITS = r"Generator-((fix|ext|com)-(p|partly|ext-p|mod-p)-|p-ramp_limit).*"


class Providers:
    """The generators without errors, in each snapshot and sub-network that has some.

    Reserves are in MW at the bus, whatever a generator's `sign`.

    Attributes:
        table: A row for each, by snapshot: `t`, `name`, `bus`, `area`, and the `price` of a MW of
            reserve in the objective.
        to_output: The host's columns by providers: the change per MW that is injected.
        room_up, room_down: The host's rows by providers: the room that a MW of reserve takes.
    """

    def __init__(
        self, network: Any, host: Matrices, branches: Branches, parts: pd.DataFrame, cost: Any
    ) -> None:
        static = network.c.generators.static
        names = static.index
        least, most, p_set = (
            dense(network, host, attribute, names)
            for attribute in ("p_min_pu", "p_max_pu", "p_set")
        )
        size = static["p_nom"].mask(static["p_nom_extendable"], static["p_nom_max"])
        prices = _reserve_prices(network, host, cost, size)
        columns, areas = host.columns("Generator-p", names), branches.areas(static["bus"])
        is_able = (most > least) & p_set.isna() & (size > 0) & (static["sign"] != 0)
        is_able = is_able.to_numpy() & (columns >= 0) & np.isfinite(prices)
        is_able &= np.isin(areas, parts["area"]) & ~np.isin(columns, parts["column"])
        if len(stranded := parts[~parts["area"].isin(areas[is_able])]):
            raise ModelError(
                f"At {label(host.snapshots[stranded['t'].iloc[0]])}, no generator can answer the "
                f"errors of {abridge(stranded['name'].unique())}. Links and storage keep their "
                "schedules, so each sub-network with errors needs an active generator without "
                "errors, with room to move, no p_set, and a finite reserve_cost. Add one, or put "
                "what is uncertain at the bus where its link lands."
            )
        t, g = is_able.nonzero()
        _check_priced(network, [*names[g], *parts["name"][parts["column"] >= 0]])
        price = _objective_weights(network, host.snapshots)[t] * prices[t, g]
        self.table = pd.DataFrame(
            {"t": t, "name": names[g], "bus": static["bus"].to_numpy()[g], "area": areas[t, g]}
        ).assign(price=price)
        per_mw = sparse.diags_array(1 / static["sign"].to_numpy(float)[g])
        self.to_output = sparse.csr_array(host.pick(columns[t, g]).T @ per_mw)
        is_operating = np.zeros(len(host.b))
        for rows in host.rows(_OPERATING_LIMITS, names).values():
            is_operating[rows[rows >= 0]] = 1
        effect = sparse.csr_array(sparse.diags_array(is_operating) @ host.A @ self.to_output)
        self.room_up, self.room_down = effect.maximum(0), (-effect).maximum(0)

    def __len__(self) -> int:
        return len(self.table)


def _objective_weights(network: Any, snapshots: pd.Index) -> np.ndarray:
    weights = network.snapshot_weightings["objective"].loc[snapshots].to_numpy()
    if not network._multi_invest:
        return weights
    periods = snapshots.get_level_values("period")
    return weights * network.investment_period_weightings["objective"].loc[periods].to_numpy()


def _reserve_prices(network: Any, host: Matrices, given: Any, size: pd.Series) -> np.ndarray:
    """Per MW and hour, as snapshots by generators. It is infinite for those that hold none."""
    static = network.c.generators.static
    names, shape = static.index, (len(host.snapshots), len(static))
    if given is None:
        linear, quadratic = (
            dense(network, host, a, names) for a in ("marginal_cost", "marginal_cost_quadratic")
        )
        full = size.where(np.isfinite(size), static["p_nom"]).replace(np.inf, 0)
        return (
            RESERVE_COST_SHARE * ((linear + 2 * quadratic * full) / static["sign"]).abs().to_numpy()
        )
    if isinstance(given, dict):
        given = pd.Series(given)
    if isinstance(given, pd.Series | pd.DataFrame):
        given = rows_by_snapshot(given, host.snapshots, "reserve_cost")
        listed = given.columns
        if len(wrong := listed[~listed.isin(names) | listed.duplicated()]):
            raise InputError(
                f"reserve_cost names {abridge(wrong)}, which are repeated or are not generators "
                f"({abridge(names)}). Only generators hold reserve."
            )
        given = given.apply(pd.to_numeric, errors="coerce")
        given = given.reindex(columns=names, fill_value=np.inf)
    elif not isinstance(given, int | float | np.number):
        given = np.nan
    prices = np.broadcast_to(np.asarray(given, float), shape)
    if len(wrong := names[~(prices >= 0).all(axis=0)]):
        raise InputError(
            f"reserve_cost is negative or not a number for {abridge(wrong)}. Give one number of at "
            "least 0, a Series by generator, or a DataFrame by snapshot and generator. A generator "
            "that is left out, or priced at inf, holds no reserve."
        )
    return prices


def _check_priced(network: Any, moving: list[str]) -> None:
    curves = getattr(network.c.generators, "piecewise", {}).get("marginal_cost", pd.DataFrame())
    if len(names := curves.columns.get_level_values(0).unique().intersection(moving)):
        raise ModelError(
            f"Generators {abridge(names)} have a piecewise marginal_cost, at which following the "
            "errors is not priced. Give them a linear or quadratic cost, or one generator for each "
            "segment. Or, if they have no errors, leave them out of a reserve_cost Series."
        )
