"""A solved dispatch, as labelled tables."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import ccopt

if TYPE_CHECKING:
    from .dispatch import Dispatch

LOADED = 0.999
NO_SHARE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """Power is in MW, and prices in $/MWh. Without a decision, the tables' values are NaN.

    Prices are duals of the final convex model. Under "refine" and "exact" they take the choice of
    failing samples as fixed.

    Attributes:
        message: How the solve ended.
        energy_cost: In $/h, if the wind meets its forecast. It includes the DC lines' costs.
        reserve_cost: Of holding the reserves.
        balancing_cost: What following the errors adds to the energy cost, on average over the
            samples. It is negative where the wind tends to exceed its forecast.
        units: `output`, the reserves `up` and `down`, their marginal values `up_price` and
            `down_price`, and `participation`: the unit's part of the error that is delivered.
        farms: `forecast`, `scheduled` and `curtailed`.
        buses: `load`, and the nodal `price`.
        lines: `flow`, the `limit` in its direction, `loading`, and `risk`: the share of the
            samples that overload the line.
        dc_lines: The `flow` that leaves `from_bus`, its limits `low` and `high`, and the `loss`.
        event: All reserve and line limits at this decision, as a safe set for the errors.
    """

    result: ccopt.Result
    message: str
    energy_cost: float
    reserve_cost: float
    units: pd.DataFrame
    farms: pd.DataFrame
    buses: pd.DataFrame
    lines: pd.DataFrame
    event: ccopt.LinearEvent | None
    balancing_cost: float
    dc_lines: pd.DataFrame

    @property
    def expected_cost(self) -> float:
        """The three costs together. With piecewise-linear costs the objective is a little less."""
        return self.energy_cost + self.reserve_cost + self.balancing_cost

    @property
    def lines_at_risk(self) -> pd.DataFrame:
        """The lines that are full or that some sample overloads, the riskiest first."""
        lines = self.lines[(self.lines["risk"] > 0) | (self.lines["loading"] >= LOADED)]
        return lines.sort_values(["risk", "loading"], ascending=False)

    def validate(self, errors: Any, **options: Any) -> Any:
        """How often any limit, and each one, fails on new errors. See `ccopt.validate`."""
        if self.event is None:
            raise ccopt.InputError(
                "There is nothing to validate: the dispatch is deterministic or has no decision."
            )
        return ccopt.validate(self.event, errors, **options)

    def __repr__(self) -> str:
        return (
            f"Schedule({self.result.status}: energy {self.energy_cost:,.2f} $/h, reserves "
            f"{self.reserve_cost:,.2f} $/h, expected balancing {self.balancing_cost:z,.2f} $/h; "
            "tables: units, farms, buses, lines, lines_at_risk, dc_lines)"
        )


def read_schedule(model: "Dispatch", result: ccopt.Result, message: str) -> Schedule:
    """The tables of a dispatch that has just been solved."""
    solved = result.objective is not None

    def value(expression: Any) -> Any:
        return getattr(expression, "value", expression) if solved else np.nan

    grid, farms = model.grid, model.farms
    units = grid.units[["bus", "pmin", "pmax"]].assign(output=value(model.output))
    scheduled = farms["forecast"] * value(model.groups.T @ model.share)
    farms = farms.assign(scheduled=scheduled, curtailed=farms["forecast"] - scheduled)
    prices = model.balance.dual_value if solved else None
    buses = grid.load.to_frame("load").assign(price=np.nan if prices is None else prices)
    lines = _lines(grid.lines, value(model.flow))
    dc_lines = grid.dc_lines[["from_bus", "to_bus", "low", "high"]].assign(
        flow=value(model.dc_flow)
    )
    dc_lines["loss"] = grid.dc_lines["fixed_loss"] + grid.dc_lines["loss_rate"] * dc_lines["flow"]
    event, saved = None, 0.0
    if solved and model.errors is not None:
        spare, saved = model.spare_reserves()
        if saved:
            result = _less(result, saved)
        if saved >= 0.01:
            message += (
                f" Then {spare.sum():,.1f} MW of reserve that no possible error calls on was "
                f"released, which saves {saved:,.2f} $/h."
            )
        limits, event = _limits(model, result, spare)
        units = units.join(_reserves(model, limits, spare))
        units[["up", "down", "participation"]] = units[["up", "down", "participation"]].fillna(0)
        overloads = limits["risk"].drop(["reserve up", "reserve down"], level="kind")
        lines["risk"] = overloads.groupby("label").sum().reindex(lines.index, fill_value=0.0)
    costs = float(value(model.energy_cost)), float(value(model.reserve_cost)) - saved
    balancing = model.balancing_cost() if solved else np.nan
    return Schedule(result, message, *costs, units, farms, buses, lines, event, balancing, dc_lines)


def _less(result: ccopt.Result, saved: float) -> ccopt.Result:
    """The result after a saving. That can pass the bound of an approximation, such as "cvar"."""
    assert result.objective is not None
    objective = result.objective - saved
    bound = None if result.bound is None else min(result.bound, objective)
    return replace(result, objective=objective, bound=bound)


def _lines(lines: pd.DataFrame, flow: Any) -> pd.DataFrame:
    table = lines[["from_bus", "to_bus"]].assign(flow=flow)
    limit = lines["high"].where(table["flow"] >= 0, -lines["low"])
    return table.assign(limit=limit, loading=table["flow"].abs() / limit, risk=np.nan)


def _limits(
    model: "Dispatch", result: ccopt.Result, spare: np.ndarray
) -> tuple[pd.DataFrame, ccopt.LinearEvent]:
    """Each limit's price and sample failure rate, and the event that all of them hold."""
    assert model.errors is not None
    keys = [(kind, label) for kind, labels in model.limits.labels.items() for label in labels]
    solved = result[model.chance_constraints[0]]
    A = pd.DataFrame(solved.event.A, columns=model.errors.columns)
    b = solved.event.b.copy()
    b[: spare.size] -= spare.ravel()  # The reserves' rows come first.
    event = ccopt.LinearEvent(A, b, names=solved.event.names)
    rates = ccopt.validate(event, model.errors, independent=True).by_row.values()
    duals = list((solved.duals or {}).values())
    table = pd.DataFrame(
        {"risk": [rate.rate for rate in rates], "price": np.abs(duals) if duals else np.nan},
        pd.MultiIndex.from_tuples(keys, names=["kind", "label"]),
    )
    return table, event


def _reserves(model: "Dispatch", limits: pd.DataFrame, spare: np.ndarray) -> pd.DataFrame:
    factors: Any = model.participation.value
    # An island's groups are averaged by their shares. Where all wind is curtailed, nothing moves.
    islands = model.grid.islands[model.grid.locate(model.providers["bus"], "Unit")]
    moved = pd.Series(factors.sum(axis=1), model.providers.index)
    total = moved.groupby(islands).transform("sum")
    return pd.DataFrame(
        {
            "up": model.up.value - spare[0],
            "down": model.down.value - spare[1],
            "participation": (moved / total).where(total > NO_SHARE, 0.0),
            "up_price": limits["price"]["reserve up"].to_numpy(),
            "down_price": limits["price"]["reserve down"].to_numpy(),
        },
        model.providers.index,
    )
