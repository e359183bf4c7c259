"""Batteries with losses. Power is in MW, positive on discharge, and energy in MWh.

A battery has one net power p, so it never charges and discharges at once. Each hour of it draws

    drain(p) = max(p * charge_efficiency, p / discharge_efficiency)

from the store. That is convex: the store stays above its minimum wherever an affine function that
lies above `drain` says so, and below its capacity wherever either of the two pieces does.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from ccopt import InputError

from .grid import Floats, abridge

EFFICIENCIES = ["charge_efficiency", "discharge_efficiency"]
POWERS, LEVELS = ["power", "charge_power", "max_reserve"], ["minimum", "initial", "final"]
COLUMNS = ["bus", *POWERS, "energy", *EFFICIENCIES, *LEVELS]
_NODES = 5  # Across each step's errors. More bound the mean losses closer, and take longer.


def checked_storage(given: pd.DataFrame | None) -> pd.DataFrame:
    """The table with all of `COLUMNS`. See `Day` for what may be left out."""
    if given is None or (isinstance(given, pd.DataFrame) and not len(given)):
        return pd.DataFrame(columns=COLUMNS, dtype=float).rename_axis("storage")
    if not isinstance(given, pd.DataFrame) or not {"bus", "power", "energy"} <= set(given.columns):
        raise InputError(
            "storage must be a DataFrame by battery, with 'bus', 'power' and 'energy'."
        )
    if len(unknown := given.columns.difference([*COLUMNS, "efficiency"])):
        raise InputError(
            f"storage has the columns {abridge(unknown)}, which are not modelled. Use only "
            f"efficiency, {', '.join(COLUMNS)}."
        )
    if given.index.has_duplicates:
        raise InputError("Two batteries have the same name. Give each its own.")

    def refuse(is_right: pd.Series, wanted: str) -> None:
        if not is_right.all():
            raise InputError(f"Give the storage {abridge(given.index[~is_right])} {wanted}.")

    cells = given.reindex(columns=[*COLUMNS[1:], "efficiency"])
    table = cells.apply(pd.to_numeric, errors="coerce").astype(float)
    cells["max_reserve"] = cells["max_reserve"].mask(table["max_reserve"] == np.inf)
    refuse((np.isfinite(table) | cells.isna()).all(axis=1), "finite numbers")
    round_trip = table.pop("efficiency").where(lambda share: share > 0)
    for own, other in EFFICIENCIES, EFFICIENCIES[::-1]:
        table[own] = table[own].fillna(round_trip / table[other]).fillna(np.sqrt(round_trip))
    table = table.fillna({"charge_power": table["power"], "minimum": 0.0, "max_reserve": np.inf})
    refuse(table["max_reserve"] >= 0, "a max_reserve from 0 up")
    table = table.fillna({"initial": (table["minimum"] + table["energy"]) / 2})
    table = table.fillna({"final": table["initial"]})
    refuse((table[["power", "charge_power", "energy"]] > 0).all(axis=1), "power and energy above 0")
    refuse(
        ((table[EFFICIENCIES] > 0) & (table[EFFICIENCIES] <= 1)).all(axis=1),
        "a round-trip efficiency above 0 and up to 1, or one for each direction",
    )
    refuse(
        round_trip.isna() | ((table[EFFICIENCIES].prod(axis=1) - round_trip).abs() < 0.01),
        "a round-trip efficiency that is the product of the other two, or leave it out",
    )
    refuse(table["minimum"].between(0, table["energy"]), "a minimum between 0 and its energy")
    for level in "initial", "final":
        is_within = table[level].between(table["minimum"], table["energy"])
        refuse(is_within, f"its {level} charge in MWh, between its minimum and its energy")
    return table.assign(bus=given["bus"])[COLUMNS].rename_axis("storage")


@dataclass(frozen=True, eq=False)
class Response:
    """Power changes by `now * error[t] + later * error[t - 1]`. All are by step and battery.

    Attributes:
        band: The least and the largest error that is answered.
        samples: Of the errors within it, on a further axis in front.
    """

    now: Any
    later: Any
    band: tuple[Floats, Floats]
    samples: Floats


class Batteries:
    """The dynamics of a checked storage table, over `count` steps of some `hours` each."""

    def __init__(self, table: pd.DataFrame, count: int, hours: float) -> None:
        self._by_step = {name: np.tile(table[name], (count, 1)) for name in COLUMNS[1:]}
        self._charge_slope = self._by_step["charge_efficiency"]
        self._discharge_slope = 1 / self._by_step["discharge_efficiency"]
        self._initial, self._hours = self._by_step["initial"], hours
        self._so_far = hours * np.tri(count)
        most = table["initial"] + count * hours * table["charge_power"] * self._charge_slope[0]
        if len(wrong := table.index[table["final"] > most]):
            raise InputError(
                f"The storage {abridge(wrong)} cannot reach its final charge in {count * hours:g} "
                "hours, even at full power. Lower it."
            )

    def stored(self, power: Floats) -> Floats:
        """The true energy at the end of each step. The last axes are steps and batteries."""
        return self._initial - self._hours * self._drain(power).cumsum(axis=-2)

    def overflows(self, power: Floats) -> bool:
        return bool((self.stored(power) > self._by_step["energy"] * (1 + 1e-7)).any())

    def tangents(self, power: Floats) -> Floats:
        """The slopes of `drain` at this power."""
        return np.where(
            power > 1e-6 * self._by_step["power"], self._discharge_slope, self._charge_slope
        )

    def relaxed(self, power: Any, *, exclusive: bool) -> list[Any]:
        """Limits that let a battery waste energy by charging and discharging in one step, unless
        binaries make the two `exclusive`."""
        table, given = self._by_step, cp.Variable(power.shape, nonneg=True)
        taken = given - power
        drain = cp.multiply(self._discharge_slope, given) - cp.multiply(self._charge_slope, taken)
        stored = self._initial - self._so_far @ drain
        is_giving = cp.Variable(power.shape, boolean=exclusive)
        return [
            taken >= 0,
            given / table["power"] <= is_giving,
            taken / table["charge_power"] <= 1 - is_giving,
            stored >= table["minimum"],
            stored <= table["energy"],
            stored[-1] >= table["final"][-1],
        ]

    def limits(self, power: Any, tangents: Floats, response: Response | None) -> list[Any]:
        """Limits that keep the true store within its own, under any errors in the band.

        The final charge is met at the schedule and on average, so no energy comes for free.
        """
        table, slopes = self._by_step, (self._charge_slope, self._discharge_slope)
        drain = cp.maximum(*(cp.multiply(slope, power) for slope in slopes))
        spare = (self._initial - table["final"])[0] / self._hours
        rows = [cp.sum(drain, axis=0) <= spare]
        rows.append(self.fullest(power, tangents, response) <= table["energy"])
        if response is None:
            return [*rows, self._initial - self._so_far @ drain >= table["minimum"]]

        # An affine function above `drain` at the corners of two steps' errors is so between them.
        level, now, later = (cp.Variable(power.shape) for _ in range(3))
        for error, before in product(response.band, repeat=2):
            above = level + cp.multiply(now, error) + cp.multiply(later, previous(before))
            moved = cp.multiply(response.now, error) + cp.multiply(response.later, previous(before))
            rows += [above >= cp.multiply(slope, power + moved) for slope in slopes]
        drawn = self._largest_sum(level, now, later, response.band)
        rows.append(self._initial - drawn >= table["minimum"])
        return [*rows, self._mean_drain(power, response) <= spare]

    def with_room(self, power: Any, tangents: Floats, spent: Any, gained: Any) -> list[Any]:
        """Limits that leave about the energy for reserves. Each of `spent` and `gained` is a pair:
        the MW by which a battery leaves its schedule, and those by which it returns."""
        table, charge_slope, discharge_slope = (
            self._by_step,
            self._charge_slope,
            self._discharge_slope,
        )
        drain = cp.maximum(cp.multiply(charge_slope, power), cp.multiply(discharge_slope, power))
        less = cp.multiply(discharge_slope, spent[0]) - cp.multiply(charge_slope, spent[1])
        more = cp.multiply(tangents, gained[0] - gained[1])
        return [
            *self.limits(power, tangents, None),
            self._initial - self._so_far @ (drain + less) >= table["minimum"],
            self.fullest(power, tangents, None) + self._so_far @ more <= table["energy"],
        ]

    def fullest(self, power: Any, tangents: Floats, response: Response | None) -> Any:
        """An expression that the store never exceeds."""
        gain = cp.multiply(-tangents, power)
        if response is None:
            return self._initial + self._so_far @ gain
        now, later = (cp.multiply(-tangents, part) for part in (response.now, response.later))
        return self._initial + self._largest_sum(gain, now, later, response.band)

    def emptiest(self, power: Floats, now: Floats, later: Floats, band: Any) -> Floats:
        """The least true energy. It is concave in the errors, so it lies at the band's ends."""
        ends = np.array(band)
        drawn, most = np.zeros_like(ends[:, 0]), np.zeros_like(power)
        before = np.array([previous(end) for end in ends])
        drains = self._drain(power + now * ends[:, None] + later * before)
        for step in range(len(power)):
            drawn = (drawn + drains[:, :, step]).max(axis=1)
            most[step] = drawn.max(axis=0)
        return self._initial - self._hours * most

    def _drain(self, power: Floats) -> Floats:
        return np.maximum(self._charge_slope * power, self._discharge_slope * power)

    def _mean_drain(self, power: Any, response: Response) -> Any:
        """By battery, at least the samples' mean of the sum of `drain` over the steps.

        Spreading each sample over the nearest nodes of a grid can only raise a convex mean.
        """
        low, high = response.band
        nodes, width = np.linspace(low, high, _NODES), np.where(high > low, high - low, 1)
        places = (response.samples - low) / width * (_NODES - 1)
        hats = np.array([(1 - abs(places - k)).clip(0) for k in range(_NODES)])
        weights = np.einsum("intb,jntb->ijtb", hats, np.roll(hats, 1, axis=2)) / len(places)
        i, j, step, owner = np.nonzero(weights)
        moved = cp.multiply(response.now[step, owner], nodes[i, step, owner])
        moved += cp.multiply(response.later[step, owner], previous(nodes)[j, step, owner])
        moved += power[step, owner]
        slopes = self._charge_slope[step, owner], self._discharge_slope[step, owner]
        drain = cp.maximum(*(cp.multiply(slope, moved) for slope in slopes))
        return sparse.csr_array((weights[i, j, step, owner], (owner, np.arange(len(i))))) @ drain

    def _largest_sum(self, level: Any, now: Any, later: Any, band: Any) -> Any:
        """Of `level + now * error[t] + later * error[t - 1]` up to each step, in MWh."""

        def largest(gain: Any) -> Any:
            return cp.maximum(*(cp.multiply(gain, end) for end in band))

        count = level.shape[0]
        settled = largest(now + np.eye(count, k=1) @ later)
        earlier = self._hours * np.tri(count, k=-1)
        return self._so_far @ level + earlier @ settled + self._hours * largest(now)


def previous(values: Floats) -> Floats:
    """Each step's values from the step before, or 0. Steps are the last axis but one."""
    shifted = np.zeros_like(values)
    shifted[..., 1:, :] = values[..., :-1, :]
    return shifted
