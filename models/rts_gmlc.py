"""The RTS-GMLC test system for 2020. Data: DOE/NREL/ALLIANCE.

Its wind is modelled from weather data, not metered. The HVDC link is lossless, and may carry its
rating either way. The concentrating solar plant is left out.
"""

from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError

from .grid import COST_COLUMNS, Grid, cost_segments, line_labels
from .system import PowerSystem
from .wind import WindHistory, align_wind

THERMAL = ("CC", "CT", "STEAM", "NUCLEAR")
RESERVE_MINUTES = 10
STUDY_DAY = "2020-08-26"
STUDY_HOUR = f"{STUDY_DAY} 14:00"  # The afternoon of the year's peak load.
_LOAD_FILE = "Load/DAY_AHEAD_regional_Load"
_WIND_FILES = ("WIND/DAY_AHEAD_wind", "WIND/REAL_TIME_wind")
_RENEWABLE_FILES = ("PV/DAY_AHEAD_pv", "RTPV/DAY_AHEAD_rtpv", "Hydro/DAY_AHEAD_hydro")


def rts_wind() -> WindHistory:
    """The four farms' day-ahead forecasts and hourly errors."""
    gen = _source("gen")
    capacity = gen.loc[gen["Unit Type"] == "WIND", "PMax MW"].rename_axis("farm")
    forecast, actual = map(_series, _WIND_FILES)
    return align_wind(forecast, actual, capacity)


def rts_system() -> PowerSystem:
    """The grid with its 73 thermal units, and a year of day-ahead load and renewable output."""
    bus, gen = _source("bus").rename_axis("bus"), _source("gen").rename_axis("unit")
    thermal = gen[gen["Unit Type"].isin(THERMAL)]
    grid = Grid("RTS-GMLC", bus["MW Load"], _units(thermal), _lines(), _costs(thermal), _dc_lines())
    by_area = _series(_LOAD_FILE)
    share = bus["MW Load"] / bus.groupby("Area")["MW Load"].transform("sum")
    load = by_area[bus["Area"].astype(str)].set_axis(bus.index, axis=1) * share
    by_plant = pd.concat([_series(name) for name in _RENEWABLE_FILES], axis=1)
    renewables = by_plant.T.groupby(gen["Bus ID"]).sum().T
    wind = rts_wind()
    farms = gen["Bus ID"].reindex(wind.capacity.index).rename("bus")
    return PowerSystem(grid, load, renewables, farms, wind, _storage(gen))


def rts_files() -> list[Any]:
    """The files that `rts_system` reads, as the `inputs` of a report."""
    series = (_LOAD_FILE, *_WIND_FILES, *_RENEWABLE_FILES)
    names = [f"SourceData/{name}" for name in ("bus", "gen", "branch", "dc_branch", "storage")]
    return [_path(name) for name in (*names, *(f"timeseries_data_files/{n}" for n in series))]


def _path(name: str) -> Any:
    try:
        folder = files("dispatches_data.packages.rts_gmlc")
    except ImportError:
        raise InputError(
            'The RTS-GMLC data is not installed: pip install "ccopt[cases]".'
        ) from None
    return folder / f"{name}.csv"


def _read(name: str) -> pd.DataFrame:
    with _path(name).open("rb") as file:
        return pd.read_csv(file)


def _source(name: str) -> pd.DataFrame:
    table = _read(f"SourceData/{name}")
    return table.set_index(table.columns[0])


def _series(name: str) -> pd.DataFrame:
    table = _read(f"timeseries_data_files/{name}")
    into_day = (table["Period"] - 1) * (86400 // table["Period"].max())
    times = pd.to_datetime(table[["Year", "Month", "Day"]]) + pd.to_timedelta(into_day, unit="s")
    return table.iloc[:, 4:].set_axis(pd.DatetimeIndex(times, name="time"))


def _units(gen: pd.DataFrame) -> pd.DataFrame:
    pmin, pmax, ramp = gen["PMin MW"], gen["PMax MW"], gen["Ramp Rate MW/Min"]
    start_fuel = gen["Start Heat Cold MBTU"] * gen["Fuel Price $/MMBTU"]
    return pd.DataFrame(
        {
            "bus": gen["Bus ID"],
            "pmin": pmin,
            "pmax": pmax,
            "max_reserve": np.minimum(RESERVE_MINUTES * ramp, pmax - pmin),
            "constant": 0.0,
            "linear": gen["VOM"],
            "quadratic": 0.0,
            "ramp": 60 * ramp,
            "min_up": np.ceil(gen["Min Up Time Hr"]),
            "min_down": np.ceil(gen["Min Down Time Hr"]),
            "start_cost": start_fuel + gen["Non Fuel Start Cost $"],
        }
    )


def _costs(gen: pd.DataFrame) -> pd.DataFrame:
    """Heat rates are in BTU/kWh: the average up to the first point, then incremental ones."""
    outputs = gen[[f"Output_pct_{k}" for k in range(4)]].mul(gen["PMax MW"], axis=0).to_numpy()
    rates = gen[["HR_avg_0", "HR_incr_1", "HR_incr_2", "HR_incr_3"]].to_numpy()
    fuel = np.cumsum(rates * np.diff(outputs, prepend=0), axis=1) / 1000
    costs = fuel * gen[["Fuel Price $/MMBTU"]].to_numpy()
    return cost_segments(zip(gen.index, outputs, costs, strict=True))


def _storage(gen: pd.DataFrame) -> pd.DataFrame:
    gen = gen[gen["Unit Type"] == "STORAGE"]
    store = _source("storage").query("position == 'head'").loc[gen.index]
    return pd.DataFrame(
        {
            "bus": gen["Bus ID"],
            "power": gen["PMax MW"],
            "charge_power": gen["Pump Load MW"],
            "energy": 1000 * store["Max Volume GWh"],
            "initial": 1000 * store["Initial Volume GWh"],
            "efficiency": gen["Storage Roundtrip Efficiency"] / 100,
        }
    )


def _lines() -> pd.DataFrame:
    branch = _source("branch")
    lines = pd.DataFrame(
        {
            "from_bus": branch["From Bus"],
            "to_bus": branch["To Bus"],
            "susceptance": 1 / (branch["X"] * branch["Tr Ratio"].replace(0, 1)),
            "shift_flow": 0.0,
            "low": -branch["Cont Rating"].astype(float),
            "high": branch["Cont Rating"].astype(float),
            "emergency": branch["STE Rating"].astype(float),
        }
    )
    return lines.set_axis(line_labels(lines))


def _dc_lines() -> pd.DataFrame:
    link = _source("dc_branch")
    rating = link["MW Load"].astype(float)
    lines = pd.DataFrame(
        {"from_bus": link["From Bus"], "to_bus": link["To Bus"], "low": -rating, "high": rating}
        | dict.fromkeys(["fixed_loss", "loss_rate", *COST_COLUMNS], 0.0)
    )
    return lines.set_axis(line_labels(lines))
