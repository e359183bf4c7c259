"""The errors of a PyPSA network's generators and loads, checked and put by snapshot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, ModelError, SampleError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain

from .bounds import error_bounds
from .grid import abridge
from .pypsa_matrices import Matrices

_NOT_UNCERTAIN = {
    "p_nom_extendable": "Errors in MW belong to one capacity. Set p_nom, and clear that flag.",
    "committable": "Clear that flag.",
    "maintainable": "Clear that flag, and put the outage into p_max_pu.",
}


def label(snapshot: Any) -> str:
    """A snapshot as text: its time, after its investment period if it has one."""
    return " ".join(map(str, snapshot)) if isinstance(snapshot, tuple) else str(snapshot)


def by_snapshot(given: Any, snapshots: pd.Index, known: pd.Index, what: str) -> list[Any]:
    """The entry for each of `snapshots`. A dict may hold any that are `known`."""
    if not isinstance(given, Mapping):
        return [given] * len(snapshots)
    entries = {}
    for key, entry in given.items():
        if (snapshot := known[_locate(known, key, what)]) in entries:
            raise InputError(f"{what} has two entries for snapshot {label(snapshot)}. Keep one.")
        entries[snapshot] = entry
    if missing := [label(snapshot) for snapshot in snapshots if snapshot not in entries]:
        raise InputError(
            f"{what} has no entry for snapshots {abridge(missing)}. Give each one, if only None."
        )
    return [entries[snapshot] for snapshot in snapshots]


def rows_by_snapshot(
    given: pd.Series | pd.DataFrame, snapshots: pd.Index, what: str
) -> pd.DataFrame:
    """Snapshots by names, which are text. A Series by name holds in every snapshot."""
    if isinstance(given, pd.Series):
        given = pd.DataFrame([given.to_numpy()] * len(snapshots), snapshots, given.index)
    if len(snapshots.difference(given.index)) or given.index.has_duplicates:
        raise InputError(f"{what} needs exactly one row for each snapshot: {abridge(snapshots)}.")
    return given.set_axis(given.columns.map(str), axis=1).loc[snapshots]


def checked_balls(network: Any, ball: Any, risk: Any, snapshots: pd.Index) -> list[Wasserstein]:
    """A ball for each snapshot. They and the risk are checked before PyPSA builds its model."""
    given = by_snapshot(ball, snapshots, network.snapshots, "ball")
    balls = [Wasserstein() if own is None else own for own in given]
    for own in balls if isinstance(ball, Mapping) else balls[:1]:
        ChanceConstraint([Uncertain([0.0]) <= 0], risk=risk, ball=own)
    return balls


def is_certain(table: pd.DataFrame, ball: Wasserstein, risk: Any) -> bool:
    """Whether the errors are all 0, and the ball adds none."""
    radius = current(ball.radius)
    return not table.to_numpy().any() and (radius == 0 or (radius == "auto" and current(risk) > 0))


def current(setting: Any) -> Any:
    """The value, if it is a parameter."""
    return getattr(setting, "value", setting)


def checked_errors(network: Any, errors: Any, snapshots: pd.Index) -> list[pd.DataFrame]:
    """A table of numbers for each snapshot. It has no columns where the snapshot is certain."""
    if not isinstance(errors, Mapping):
        return [_checked(network, errors, "errors")] * len(snapshots)
    tables = by_snapshot(errors, snapshots, network.snapshots, "errors")
    return [
        _checked(network, table, f"errors[{label(snapshot)}]")
        for snapshot, table in zip(snapshots, tables, strict=True)
    ]


def _locate(snapshots: pd.Index, key: Any, what: str) -> int:
    try:
        found = np.ravel(np.arange(len(snapshots))[snapshots.get_loc(key)])
    except (KeyError, TypeError, ValueError):
        found = np.zeros(0, int)
    if len(found) != 1:
        raise InputError(
            f"{what} has the key {key!r}, which is not one snapshot "
            f"({abridge(map(label, snapshots))}). A dict is by snapshot, and the generators and "
            "loads are the columns of a DataFrame of errors."
        )
    return int(found[0])


def _checked(network: Any, table: Any, what: str) -> pd.DataFrame:
    if table is None:
        return pd.DataFrame()
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{what} is a {type(table).__name__}, but must be a DataFrame with a row per sample "
            "and a column per uncertain generator or load, or None."
        )
    names = table.columns
    if isinstance(names, pd.MultiIndex):
        raise InputError(f"{what} has several levels of columns. Give each column one name.")
    names = names.map(str)  # As PyPSA does with the names that it is given.
    if names.has_duplicates:
        raise InputError(f"{what} repeats {abridge(names[names.duplicated()])}. Keep one of each.")
    generators, loads = network.c.generators.names, network.c.loads.names
    if len(unknown := names[~(names.isin(generators) | names.isin(loads))]):
        raise InputError(
            f"{what} has columns {abridge(unknown)}, which name no generator "
            f"({abridge(generators)}) and no load ({abridge(loads)}). Rename or drop them."
        )
    if len(both := names[names.isin(generators) & names.isin(loads)]):
        raise InputError(
            f"In {what}, {abridge(both)} could be a generator or a load. Rename one of the two, "
            "with network.rename_component_names."
        )
    numbers = table.set_axis(names, axis=1).apply(pd.to_numeric, errors="coerce").astype(float)
    if len(names) and not len(numbers):
        raise SampleError(f"{what} has no rows. Give one for each sample.")
    if len(bad := names[~np.isfinite(numbers.to_numpy()).all(axis=0)]):
        raise SampleError(
            f"{what} has values for {abridge(bad)} that are missing or not finite numbers. "
            "Drop those rows."
        )
    return numbers


def uncertain_parts(
    network: Any, host: Matrices, tables: list[pd.DataFrame], bounded: bool
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """A row for each uncertain generator and load that is active in a snapshot, and their errors.

    The rows have `t` (the snapshot's position), `name`, `bus`, `sign`, and the error's bounds
    `lower` and `upper`. A generator also has its `column` (a load's is -1), its `forecast`, its
    `capacity`, the `least` that it must be scheduled at, and whether it is `curtailable`.
    """
    names = pd.Index(dict.fromkeys(name for table in tables for name in table.columns))
    generators, loads = network.c.generators.static, network.c.loads.static
    farms = generators.loc[names[names.isin(generators.index)]]
    least, most, p_set = (
        dense(network, host, a, farms.index) for a in ("p_min_pu", "p_max_pu", "p_set")
    )
    _check_farms(network, host, farms[farms["active"]], least.loc[:, farms["active"]])
    p_nom = farms["p_nom"].to_numpy(float)
    # Where p_max_pu is always 1, p_nom is the forecast and says nothing of the capacity.
    capacity = np.where((most < 1).any() & (most <= 1), p_nom, np.nan)
    must_take = ((least >= most) | (p_set >= most * p_nom)) & (most > 0)
    shape = len(host.snapshots), len(names)
    fields = {
        "column": (host.columns("Generator-p", farms.index), -1),
        "forecast": (most.to_numpy() * p_nom, 0.0),
        "capacity": (capacity, np.nan),
        "least": (np.fmax((least * p_nom).to_numpy(float), p_set.to_numpy(float)), 0.0),
        "curtailable": (~must_take.to_numpy(bool), False),
    }
    filled = {field: np.full(shape, blank) for field, (_, blank) in fields.items()}
    for field, (values, _) in fields.items():
        filled[field][:, names.isin(farms.index)] = values
    static = pd.concat([farms, loads.loc[names.difference(farms.index)]]).loc[names]
    is_active = (filled["column"] >= 0) | (~names.isin(farms.index) & static["active"].to_numpy())
    is_active &= np.array([names.isin(table.columns) for table in tables])
    t, j = is_active.nonzero()
    parts = pd.DataFrame({field: values[t, j] for field, values in filled.items()}).assign(
        t=t, name=names[j], bus=static["bus"].to_numpy()[j], sign=static["sign"].to_numpy()[j]
    )
    tables = [table[names[row]] for table, row in zip(tables, is_active, strict=True)]
    parts["lower"], parts["upper"] = -np.inf, np.inf
    if bounded and (is_farm := parts["column"].to_numpy() >= 0).any():
        ends = np.hstack([[table.min(), table.max()] for table in tables])[:, is_farm]
        hours = parts[is_farm]
        hours = hours.set_axis(
            [f"{n} at {label(host.snapshots[t])}" for n, t in hours[["name", "t"]].values]
        )
        bounds = error_bounds(hours, pd.DataFrame(ends, columns=hours.index))
        parts.loc[is_farm, ["lower", "upper"]] = np.transpose(bounds)
    return parts, tables


def dense(network: Any, host: Matrices, attribute: str, names: pd.Index) -> pd.DataFrame:
    """An attribute of some generators, by snapshot."""
    return network.get_switchable_as_dense("Generator", attribute, host.snapshots)[names]


def _check_farms(network: Any, host: Matrices, farms: pd.DataFrame, least: pd.DataFrame) -> None:
    def refuse(is_wrong: pd.Series, fault: str, remedy: str) -> None:
        if is_wrong.any():
            names = abridge(is_wrong.index[is_wrong])
            raise ModelError(f"Generators {names} have errors, but {fault}. {remedy}")

    for flag in farms.columns.intersection(list(_NOT_UNCERTAIN)):
        refuse(farms[flag], f"are {flag}", _NOT_UNCERTAIN[flag])
    for ramp in "ramp_limit_up", "ramp_limit_down":
        is_limited = (dense(network, host, ramp, farms.index) < 1).any()
        refuse(is_limited, f"a {ramp}, which the errors would break", "Set it to NaN.")
    refuse(~np.isfinite(farms["p_nom"]), "no finite p_nom", "The forecast is p_max_pu * p_nom.")
    refuse((least < 0).any(), "a negative p_min_pu", "Set it to 0, or model them as loads.")
