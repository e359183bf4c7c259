"""A transmission grid under the DC power flow. Power is in MW, and money in $ per hour."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from ccopt import InputError

Floats = NDArray[np.float64]
NEGLIGIBLE_MW = 1e-6
PTDF_NOISE = 1e-10  # Smaller factors are rounding errors where the true factor is 0.
RESERVE_COST_SHARE = 0.2  # Of a unit's top marginal cost, since case files price no reserve.
DC_COLUMNS = ["from_bus", "to_bus", "low", "high", "fixed_loss", "loss_rate"]
COST_COLUMNS = ["constant", "linear", "quadratic"]
_ENDS, _FREE = ["from_bus", "to_bus"], dict.fromkeys(COST_COLUMNS, 0.0)
# Of each table: the columns that it needs, and the defaults of the others.
_COLUMNS: dict[str, tuple[list[str], dict[str, float]]] = {
    "units": (["bus", "pmin", "pmax"], {"max_reserve": np.inf, **_FREE}),
    "lines": ([*_ENDS, "susceptance", "low", "high"], {"shift_flow": 0.0}),
    "dc_lines": ([*_ENDS, "low", "high"], {"fixed_loss": 0.0, "loss_rate": 0.0, **_FREE}),
}


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """What is in service. Use `dataclasses.replace` to change a table.

    Costs, losses and `shift_flow` that are left out are 0, and `max_reserve` is infinite. Without
    `segments`, the units need `linear`.

    Attributes:
        load: By bus.
        units: By unit: `bus`, `pmin`, `pmax`, `max_reserve`, and the cost coefficients
            `constant`, `linear` and `quadratic`.
        lines: By line: `from_bus`, `to_bus`, `susceptance` (per unit), `shift_flow` (what a phase
            shifter drives between equal angles), and the flow limits `low` and `high`, which may
            be infinite.
        segments: Piecewise-linear costs: a `unit` also pays the largest of its
            `intercept + slope * output`.
        dc_lines: By line: `from_bus`, `to_bus`, the limits `low` and `high` of the flow that leaves
            `from_bus`, and that flow's cost coefficients. `fixed_loss + loss_rate * flow` is lost.
        dc_segments: As `segments`, with a DC line for the `unit`.
    """

    name: str
    load: pd.Series
    units: pd.DataFrame
    lines: pd.DataFrame
    segments: pd.DataFrame = field(default_factory=lambda: cost_segments([]))
    dc_lines: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=DC_COLUMNS + COST_COLUMNS, dtype=float)
    )
    dc_segments: pd.DataFrame = field(default_factory=lambda: cost_segments([]))

    def __post_init__(self) -> None:
        for name, (needed, defaults) in _COLUMNS.items():
            table = getattr(self, name)
            if name == "units" and self.segments.empty:
                needed = [*needed, "linear"]  # Under another name, it would leave the units free.
            if lacking := [column for column in needed if column not in table]:
                if len(table):
                    raise InputError(
                        f"The {name} of {self.name} lack the columns {', '.join(lacking)}. "
                        "Add them."
                    )
                defaults = dict.fromkeys(lacking, 0.0) | defaults
            if absent := {key: value for key, value in defaults.items() if key not in table}:
                object.__setattr__(self, name, table.assign(**absent))

    def __repr__(self) -> str:
        return (
            f"Grid({self.name}: {len(self.load)} buses, {len(self.lines)} lines, "
            f"{len(self.units)} units, {self.load.sum():,.0f} MW of load)"
        )

    def locate(self, buses: pd.Series, what: str) -> NDArray[np.intp]:
        """The positions of the buses that some farms, units or lines are connected to."""
        positions = self.load.index.get_indexer(buses)
        if (positions < 0).any():
            label, bus = next(iter(buses[positions < 0].items()))
            raise InputError(
                f"{what} {label} is on bus {bus}, which does not exist in {self.name} or is out "
                f"of service. Use one of its buses: {abridge(self.load.index)}."
            )
        return positions

    def placement(self, buses: pd.Series, what: str) -> sparse.csr_array:
        """Buses by items, with a 1 where the item is connected."""
        entries = np.ones(len(buses)), (self.locate(buses, what), np.arange(len(buses)))
        return sparse.csr_array(entries, shape=(len(self.load), len(buses)))

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """Buses by lines: times the flows, it gives each bus's net export."""
        starts, ends = (self.placement(self.lines[end], "Line") for end in ("from_bus", "to_bus"))
        return starts - ends

    def dc_injection(self) -> tuple[sparse.csr_array, Floats]:
        """By bus, the DC lines inject the matrix times their flows, plus the vector."""
        lines = self.dc_lines
        starts, ends = (self.placement(lines[end], "DC line") for end in ("from_bus", "to_bus"))
        arriving = sparse.csr_array(ends.multiply(1 - lines["loss_rate"].to_numpy(float)))
        return arriving - starts, -(ends @ lines["fixed_loss"].to_numpy(float))

    @cached_property
    def angle_to_flow(self) -> sparse.csr_array:
        """Lines by buses. Angles are in radians times the base power, so that flows are in MW."""
        return sparse.csr_array(self.incidence.multiply(self.lines["susceptance"].to_numpy()).T)

    @cached_property
    def islands(self) -> NDArray[np.intp]:
        """The number of each bus's island. DC lines do not join islands."""
        coupling = abs(self.incidence) @ abs(self.angle_to_flow)
        return connected_components(coupling > 0, directed=False)[1]

    def islands_of(self, buses: pd.Series, what: str) -> NDArray[np.intp]:
        return self.islands[self.locate(buses, what)]

    @cached_property
    def references(self) -> NDArray[np.intp]:
        """The position of each island's reference bus, which is its first."""
        return np.unique(self.islands, return_index=True)[1]

    def ptdf(self, buses: pd.Series, what: str = "Injection") -> Floats:
        """Lines by `buses`: the flow per MW sent from each bus to its island's reference."""
        return self.transfer_factors(self.placement(buses, what).toarray())

    def transfer_factors(self, injections: Floats) -> Floats:
        """The flows that each column of injections by bus causes."""
        factors = self._transfer(injections)
        factors[np.abs(factors) < PTDF_NOISE] = 0
        return factors

    def flows(self, injection: Floats) -> Floats:
        """The flows under a net injection by bus. The reference buses take any imbalance."""
        shift_flow = self.lines["shift_flow"].to_numpy()
        return self._transfer(injection - self.incidence @ shift_flow) + shift_flow

    def _transfer(self, injections: Floats) -> Floats:
        free = np.setdiff1d(np.arange(len(self.load)), self.references)
        to_flow = self.angle_to_flow[:, free]
        try:
            factors = splu((self.incidence[free] @ to_flow).tocsc())
        except RuntimeError:
            negative = abridge(self.lines.index[self.lines["susceptance"] < 0])
            raise InputError(
                f"The flows in {self.name} are not determined, because reactances cancel around a "
                f"loop. Check the negative ones: {negative}."
            ) from None
        return to_flow @ factors.solve(injections[free])


def cost_segments(
    units: Iterable[tuple[Any, NDArray, NDArray]], what: str = "unit"
) -> pd.DataFrame:
    """The `segments` table, from each unit's label and the outputs and costs of its points."""
    rows = []
    for unit, outputs, costs in units:
        if len(outputs) < 2 or (np.diff(outputs) <= 0).any():
            raise InputError(
                f"The piecewise-linear cost of {what} {unit} needs at least two points, in order "
                f"of rising output, but has the outputs {outputs.tolist()}."
            )
        slopes = np.diff(costs) / np.diff(outputs)
        intercepts = costs[:-1] - slopes * outputs[:-1]
        envelope = (intercepts[:, None] + slopes[:, None] * outputs).max(axis=0)
        # Points printed to a few digits can bend a straight cost slightly the wrong way.
        if (envelope - costs).max() > 1e-5 * np.abs(costs).max():
            raise InputError(
                f"The piecewise-linear cost of {what} {unit} is not convex: its slopes are "
                f"{slopes.round(4).tolist()}. Give slopes that do not fall."
            )
        rows += [(unit, *segment) for segment in zip(slopes, intercepts, strict=True)]
    return pd.DataFrame(rows, columns=["unit", "slope", "intercept"])


def top_marginal_costs(grid: Grid) -> pd.Series:
    """Each unit's marginal cost at full output."""
    units = grid.units
    steepest = grid.segments.groupby("unit")["slope"].max().reindex(units.index, fill_value=0)
    curved = (2 * units["quadratic"] * units["pmax"]).fillna(0)  # pmax may be infinite.
    return units["linear"] + curved + steepest.astype(float)


def reserve_costs(grid: Grid, given: float | pd.Series | None = None) -> pd.Series:
    """Each unit's cost per MW of reserve: as given, or a share of its top marginal cost."""
    units = grid.units
    if given is None:
        return RESERVE_COST_SHARE * top_marginal_costs(grid).abs()
    costs = pd.to_numeric(pd.Series(given, units.index), errors="coerce")
    if len(wrong := costs[~(np.isfinite(costs) & (costs >= 0))]):
        raise InputError(
            f"reserve_cost is missing, infinite or negative for units {abridge(wrong.index)}. "
            "Give one number of at least 0, or a Series with one for each unit."
        )
    return costs


def line_labels(lines: pd.DataFrame) -> pd.Index:
    """Names such as "4-7", and "4-7 #2" for a parallel circuit."""
    names = lines["from_bus"].astype(str) + "-" + lines["to_bus"].astype(str)
    circuit = names.groupby(names).cumcount() + 1
    return pd.Index(names.where(circuit == 1, names + " #" + circuit.astype(str)), name="line")


def abridge(labels: Iterable[Any], shown: int = 6) -> str:
    """A list for a message: its first items and its last."""
    names = [str(label) for label in labels]
    return ", ".join(names if len(names) <= shown else [*names[: shown - 1], "...", names[-1]])
