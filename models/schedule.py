"""A solved dispatch, as labelled tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import ccopt

from .dispatch_page import Setting
from .grid import abridge
from .limits import Flowgates
from .operation import Operation
from .outages import COLUMNS, Outages

if TYPE_CHECKING:
    from ccopt.reports.document import Document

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
        spill_cost: Of the wind that is spilled, on average over the samples.
        units: `output`, the reserves `up` and `down`, their marginal values `up_price` and
            `down_price`, and `participation`: the unit's part of the error that is delivered.
        farms: `forecast`, `scheduled` and `curtailed`. A farm delivers its `share` of the wind, up
            to its `cap`; `spilled` is the mean over the samples of what it does not deliver.
        buses: `load`, and the nodal `price`.
        lines: `flow`, the `limit` in its direction, `loading`, and `risk`: the share of the
            samples that overload the line.
        dc_lines: The `flow` that leaves `from_bus`, its limits `low` and `high`, and the `loss`.
        outages: By line that may trip: why it is `left_out`, or ""; the `line` that it loads most,
            and that `loading` of its emergency rating; and `risk`: the share of the samples in
            which it overloads a line.
        event: The model's limits at this decision, as a safe set for errors that are cut off
            where a farm reaches its cap.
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
    spill_cost: float
    outages: pd.DataFrame
    _operation: Operation | None = field(repr=False)
    _setting: Setting = field(repr=False)

    @property
    def expected_cost(self) -> float:
        """The four costs together. With piecewise-linear costs the objective is a little less."""
        return self.energy_cost + self.reserve_cost + self.balancing_cost + self.spill_cost

    @property
    def lines_at_risk(self) -> pd.DataFrame:
        """The lines that are full or that some sample overloads, the riskiest first."""
        lines = self.lines[(self.lines["risk"] > 0) | (self.lines["loading"] >= LOADED)]
        return lines.sort_values(["risk", "loading"], ascending=False)

    def validate(self, errors: Any, **options: Any) -> Any:
        """How often any limit, and each one, fails on new errors. See `ccopt.validate`."""
        return self._operated("validate").validate(errors, **options)

    def replay(self, errors: Any) -> pd.DataFrame:
        """What happens under each row of errors: the `cost`; the `wind` delivered and `spilled`;
        the `shortfall` and `surplus` beyond the reserves; the largest `overload` of a line, outages
        included; and whether any limit `failed`."""
        return self._operated("replay").replay(errors)

    def report(
        self,
        path: str | PathLike[str] | None = None,
        *,
        held_out: Any = None,
        inputs: Any = (),
        leaves_out: Sequence[str] = (),
        command: str | None = None,
        calibrate: bool = True,
    ) -> "Document":
        """The report of `ccopt dispatch`, with the arguments of `Result.report`.

        Args:
            held_out: Errors that the dispatch has not seen, or the `WindStudy` that it came from.
        """
        from .dispatch_report import dispatch_report

        record: Any = {"path": path, "inputs": inputs, "leaves_out": leaves_out, "command": command}
        return dispatch_report(self._setting.grid, self, held_out, calibrate=calibrate, **record)

    def _operated(self, verb: str) -> Operation:
        if self._operation is None:
            raise ccopt.InputError(
                f"There is nothing to {verb}: the dispatch is deterministic or has no decision."
            )
        return self._operation

    def __repr__(self) -> str:
        return (
            f"Schedule({self.result.status}: energy {self.energy_cost:,.2f} $/h, reserves "
            f"{self.reserve_cost:,.2f} $/h, expected balancing {self.balancing_cost:z,.2f} $/h; "
            "tables: units, farms, buses, lines, lines_at_risk, dc_lines, outages)"
        )


def read_schedule(
    model: "Dispatch", result: ccopt.Result, outages: Outages | None, message: str
) -> Schedule:
    """The tables of a dispatch that has just been solved."""
    solved = result.objective is not None

    def value(expression: Any) -> Any:
        return getattr(expression, "value", expression) if solved else np.nan

    grid = model.grid
    units = grid.units[["bus", "pmin", "pmax"]].assign(output=value(model.output))
    farms = _farms(model, model.solved_shares() if solved else np.nan)
    prices = model.balance.dual_value if solved else None
    buses = grid.load.to_frame("load").assign(price=np.nan if prices is None else prices)
    lines = _lines(grid.lines, value(model.flow))
    dc_lines = grid.dc_lines[["from_bus", "to_bus", "low", "high"]].assign(
        flow=value(model.dc_flow)
    )
    dc_lines["loss"] = grid.dc_lines["fixed_loss"] + grid.dc_lines["loss_rate"] * dc_lines["flow"]
    event, operation, saved, balancing = None, None, 0.0, 0.0 if solved else np.nan
    samples: Any = None if model.capped_errors is None else model.capped_errors.to_numpy()
    flows = model.solved_flows() if solved else None
    if flows is not None and model.errors is not None:
        spare, saved = model.spare_reserves()
        if saved >= 0.01:
            message += (
                f" Then {spare.sum():,.1f} MW of reserve that no possible error calls on was "
                f"released, which saves {saved:,.2f} $/h."
            )
        limits, event = _limits(model, result, spare)
        units = units.join(_reserves(model, limits, spare))
        units[["up", "down", "participation"]] = units[["up", "down", "participation"]].fillna(0)
        risks = limits["risk"][limits.index.get_level_values("kind").str.startswith("line")]
        lines["risk"] = risks.groupby("label").sum().reindex(lines.index, fill_value=0.0)
        fixed_cost = float(value(model.transfer_cost) + value(model.reserve_cost)) - saved
        output, up, down = units[["output", "up", "down"]].to_numpy(float).T
        moves = -value(model.factors) @ model.groups
        operation = Operation(
            model.wind, model.solved_shares(), output, moves, up, down, model.curves, fixed_cost,
            model.spill_price, Flowgates.of(grid.lines), flows, outages, event,
        )  # fmt: skip
        outputs = output + samples @ moves.T
        balancing = model.curves.mean(outputs) - model.curves.mean(output[None])
    if solved and (unpaid := saved + float(value(model.tie_break))):
        result = _less(result, unpaid)
    outage_table = (
        pd.DataFrame(columns=COLUMNS) if outages is None else outages.table(flows, samples)
    )
    if left_out := int((outage_table["left_out"] != "").sum()):
        message += (
            f" It leaves out {left_out:,} of {len(outage_table):,} outages: {_named(outage_table)}."
        )
    return Schedule(
        result=result,
        message=message,
        energy_cost=float(value(model.energy_cost)),
        reserve_cost=float(value(model.reserve_cost)) - saved,
        balancing_cost=balancing,
        spill_cost=float(value(model.spill_cost)),
        units=units,
        farms=farms,
        buses=buses,
        lines=lines,
        dc_lines=dc_lines,
        outages=outage_table,
        event=event,
        _operation=operation,
        _setting=Setting(grid, model.errors, model.curtailment, model.spill_price, outages),
    )


def _named(outages: pd.DataFrame) -> str:
    groups = outages[outages["left_out"] != ""].groupby("left_out", sort=False).groups
    return "; ".join(f"{abridge(labels)} ({reason})" for reason, labels in groups.items())


def _farms(model: "Dispatch", shares: Any) -> pd.DataFrame:
    wind, forecast = model.wind, model.wind.forecast
    scheduled = shares * wind.scheduled
    spilled = forecast - scheduled
    if model.errors is not None:
        spilled += (model.errors - shares * model.capped_errors).mean()
    cap = wind.caps * np.where(np.isinf(wind.caps), 1, shares)
    return model.farms.assign(
        scheduled=scheduled, curtailed=forecast - scheduled, share=shares, cap=cap, spilled=spilled
    )


def _less(result: ccopt.Result, saved: float) -> ccopt.Result:
    """The result after a saving. That can pass the bound of an approximation, such as "cvar"."""
    assert result.objective is not None
    objective = result.objective - saved
    bound = None if result.bound is None else min(result.bound, objective)
    return replace(result, objective=objective, bound=bound)


def _lines(lines: pd.DataFrame, flow: Any) -> pd.DataFrame:
    table = lines[["from_bus", "to_bus"]].assign(flow=flow)
    limit = Flowgates.of(lines).limits_for(table["flow"].to_numpy())
    return table.assign(limit=limit, loading=table["flow"].abs() / limit, risk=np.nan)


def _limits(
    model: "Dispatch", result: ccopt.Result, spare: np.ndarray
) -> tuple[pd.DataFrame, ccopt.LinearEvent]:
    """Each limit's price and sample failure rate, and the event that all of them hold."""
    assert model.errors is not None
    keys = [(kind, label) for kind, labels in model.labels.items() for label in labels]
    solved = result[model.chance_constraints[0]]
    A = pd.DataFrame(solved.event.A, columns=model.errors.columns)
    b = solved.event.b.copy()
    b[: spare.size] -= spare.ravel()  # The reserves' rows come first.
    event = ccopt.LinearEvent(A, b, names=solved.event.names, fitted_to=solved.event.fitted_to)
    rates = ccopt.validate(
        event, np.minimum(model.errors, model.wind.ceiling), independent=True
    ).by_row.values()
    duals = list((solved.duals or {}).values())
    table = pd.DataFrame(
        {"risk": [rate.rate for rate in rates], "price": np.abs(duals) if duals else np.nan},
        pd.MultiIndex.from_tuples(keys, names=["kind", "label"]),
    )
    return table, event


def _reserves(model: "Dispatch", limits: pd.DataFrame, spare: np.ndarray) -> pd.DataFrame:
    factors: Any = model.participation.value
    # An island's groups are averaged by their shares. Where all wind is curtailed, nothing moves.
    # The factors' own sum is off by the solver's tolerance, which would pass a reserve at a cap.
    grid, shares = model.grid, model.solved_shares() / (model.groups.sum(axis=1) @ model.groups)
    of_farms = grid.islands_of(model.farms["bus"], "Farm")
    of_units = grid.islands_of(model.providers["bus"], "Unit")
    moved, total = factors.sum(axis=1), (of_units[:, None] == of_farms) @ shares
    return pd.DataFrame(
        {
            "up": model.up.value - spare[0],
            "down": model.down.value - spare[1],
            "participation": np.divide(moved, total, out=0 * moved, where=total > NO_SHARE),
            "up_price": limits["price"]["reserve up"].to_numpy(),
            "down_price": limits["price"]["reserve down"].to_numpy(),
        },
        model.providers.index,
    )
