"""Small grids and wind histories whose answers can be worked out by hand."""

import numpy as np
import pandas as pd

from ccopt.models.matpower import read_matpower

# A triangle of equal lines. Two thirds of what bus 10 sends to bus 70 takes the direct line.
TRIANGLE = """function mpc = triangle
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
  10 3 0 0 0 0 1 1 0 230 1 1.1 0.9;
  25 2 0 0 0 0 1 1 0 230 1 1.1 0.9;
  70 1 300 0 0 0 1 1 0 230 1 1.1 0.9;
];
mpc.gen = [
  10 0 0 0 0 1 100 1 400 0;
  25 0 0 0 0 1 100 1 400 0;
];
mpc.branch = [
  10 25 0 0.1 0 0 0 0 0 0 1 -360 360;
  10 70 0 0.1 0 160 0 0 0 0 1 -360 360;
  25 70 0 0.1 0 0 0 0 0 0 1 -360 360;
];
mpc.gencost = [
  2 0 0 2 10 0;
  2 0 0 2 30 0;
];
"""
UNLIMITED = ("0.1 0 160", "0.1 0 0")


def write_triangle(folder, *edits):
    text = TRIANGLE
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    path = folder / "triangle.m"
    path.write_text(text, encoding="utf-8")
    return path


def triangle(folder, *edits, **options):
    return read_matpower(write_triangle(folder, *edits), **options)


def add_row(table, row):
    return f"mpc.{table} = [", f"mpc.{table} = [\n  {row};"


def append(statements):
    return "30 0;\n];", f"30 0;\n];\n{statements}"


def dc_line(start=10, end=70, low=0, high=30, fixed_loss=0, loss_rate=0, status=1, cost=None):
    row = f"{start} {end} {status} 0 0 0 0 1 1 {low} {high} -Inf Inf 0 0 {fixed_loss} {loss_rate}"
    costs = "" if cost is None else f"mpc.dclinecost = [{cost}];"
    return "mpc.gencost", f"mpc.dcline = [{row}];{costs}\nmpc.gencost"


def wind_tables(hours=1000, seed=0):
    """Forecast and actual of two 60 MW farms, whose errors grow with the forecast."""
    rng = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=hours, freq="h", name="time")
    forecast = pd.DataFrame(rng.uniform(5, 40, (hours, 2)), times, ["north", "south"])
    actual = forecast * (1 + rng.uniform(-0.4, 0.4, forecast.shape))
    return forecast.round(3), actual.round(3)
