"""Beside the triangle's full line, each MW sent from bus 10 (10 $/MWh) to bus 70 (50) saves 40."""

import json

import numpy as np
import pandas as pd
import pytest
from power_cases import add_row, append, dc_line, triangle, write_triangle
from pytest import approx

from ccopt import CcoptWarning, InputError, Wasserstein
from ccopt.cli import main
from ccopt.models.dispatch import Dispatch
from ccopt.models.rts_gmlc import STUDY_HOUR, rts_system

ISLAND = add_row("bus", "99 3 20 0 0 0 1 1 0 230 1 1.1 0.9")
ERRORS = pd.DataFrame({"wind": [-3.0, -1, 0, 2]})


@pytest.mark.parametrize(
    ("line", "flow", "cost"),
    [
        ({}, 30, 5400 - 40 * 30),
        ({"start": 70, "end": 10, "low": -30}, -30, 5400 - 40 * 30),
        ({"start": 70, "end": 10, "low": 5}, 5, 5400 + 40 * 5),
        ({"fixed_loss": 1, "loss_rate": 0.1}, 30, 5400 + 10 * 30 - 50 * 26),
        # The limit of 30 MW holds at bus 10, where the power enters.
        ({"start": 70, "end": 10, "low": -30, "fixed_loss": 2}, -28, 5400 + 10 * 30 - 50 * 28),
        ({"cost": "2 0 0 3 1 0 7"}, 20, 5400 - 40 * 20 + 400 + 7),
        ({"cost": "1 0 0 3 0 0 10 50 30 1050"}, 10, 5400 - 40 * 10 + 50),
    ],
)
def test_limits_losses_and_costs(tmp_path, line, flow, cost):
    schedule = Dispatch(triangle(tmp_path, dc_line(**line))).solve()
    assert schedule.dc_lines["flow"].item() == approx(flow, rel=1e-3)
    assert [schedule.result.objective, schedule.energy_cost] == approx([cost, cost])
    assert schedule.units["output"].sum() == approx(300 + schedule.dc_lines["loss"].item())


def test_a_line_out_of_service_costs_nothing(tmp_path):
    grid = triangle(tmp_path, dc_line(status=0, fixed_loss=9, cost="2 0 0 1 99"))
    assert Dispatch(grid).solve().energy_cost == approx(5400)


def test_an_island_is_fed_at_the_price_of_the_losses(tmp_path):
    schedule = Dispatch(triangle(tmp_path, ISLAND, dc_line(end=99, loss_rate=0.2))).solve()
    assert schedule.energy_cost == approx(5400 + 10 * 25)
    assert schedule.buses.loc[99, "price"] == approx(12.5)
    short = Dispatch(triangle(tmp_path, ISLAND, dc_line(end=99, high=15))).solve()
    assert "20.0 MW of load, but can generate or import only between 0.0 and 15.0" in short.message


def test_under_uncertainty_a_dc_line_is_a_fixed_transfer(tmp_path):
    farm = pd.DataFrame({"bus": [70], "forecast": [20.0]}, ["wind"])
    moved = ("10 3 0", "10 3 30"), ("70 1 300", "70 1 270")
    linked, shifted = (
        Dispatch(triangle(tmp_path, *edits), farm, ERRORS, ball=Wasserstein(0.01)).solve()
        for edits in ([dc_line(cost="2 0 0 2 1 0")], moved)
    )
    assert linked.result.objective == approx(shifted.result.objective + 30)
    assert linked.expected_cost == approx(linked.result.objective)


def test_wind_that_no_unit_can_follow_is_not_discarded_silently(tmp_path):
    farm = pd.DataFrame({"bus": [99], "forecast": [40.0]}, ["wind"])
    with pytest.raises(InputError, match="wind reach units with reserve only through DC lines"):
        Dispatch(triangle(tmp_path, ISLAND, dc_line(end=99, low=-50)), farm, ERRORS)


def test_the_command_lists_dc_lines(tmp_path, capsys):
    case = write_triangle(tmp_path, dc_line(), append("mpc = toggle_dcline(mpc, 'on');"))
    assert main(["dispatch", str(case), "--json"]) == 0
    [line] = json.loads(capsys.readouterr().out)["dc_lines"]
    assert (line["line"], line["flow"]) == ("10-70", approx(30))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"end": 71}, "Row 1 of mpc.dcline names bus 71"),
        ({"low": 40}, "Pmin above Pmax"),
        ({"loss_rate": 2}, "as a share"),
        ({"loss_rate": ""}, "16 values, where 17"),
        ({"cost": "2 0 0 1 0; 2 0 0 1 0"}, "one cost per DC line"),
        ({"cost": "2 0 0 3 -1 0 0"}, "Row 1 of mpc.dclinecost is not a convex"),
    ],
)
def test_broken_dc_lines_name_the_cause(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        triangle(tmp_path, dc_line(**line))


def test_losses_that_may_be_negative_are_pointed_out(tmp_path):
    with pytest.warns(CcoptWarning, match="negative for some flows"):
        triangle(tmp_path, dc_line(low=-30, loss_rate=0.1))


def test_the_link_of_rts_gmlc_enters_the_power_flow():
    grid = rts_system().grid_at(STUDY_HOUR)
    assert grid.dc_lines.loc["113-316", ["low", "high"]].tolist() == [-100, 100]
    grid.dc_lines["low"] = 60.0
    schedule = Dispatch(grid).solve()
    injection = schedule.units.groupby("bus")["output"].sum().sub(grid.load, fill_value=0)
    injection[[113, 316]] += np.array([-1, 1]) * schedule.dc_lines["flow"].item()
    assert schedule.lines["flow"].to_numpy() == approx(grid.flows(injection.to_numpy()), abs=1e-5)
