"""The dispatch's costs against a replay of its policy, sample by sample."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from power_cases import UNLIMITED, triangle
from pytest import approx

from benchmarks.instances import wind_instance
from benchmarks.workloads.dispatch import DispatchWorkload
from ccopt import Wasserstein
from ccopt.models.costs import CostCurves
from ccopt.models.dispatch import Dispatch
from ccopt.models.dispatch_checks import CURTAILMENTS
from ccopt.models.rts_gmlc import rts_system
from ccopt.models.study import wind_study

COSTS = {
    "linear": [],
    "quadratic": [("2 10 0;", "3 0.05 10 7;"), ("2 30 0;", "3 0.02 20 0;")],
    "piecewise": [
        ("2 0 0 2 10 0", "1 0 0 4 0 0 100 1000 130 1600 400 12400"),
        ("2 0 0 2 30 0", "1 0 0 3 0 50 80 2050 400 13250"),
    ],
}
FARMS = pd.DataFrame({"bus": [70, 25], "forecast": [60.0, 40]}, ["north", "south"])
OPTIONS = {"risk": 0.1, "ball": Wasserstein(radius=0.01), "reserve_cost": 1.0, "caps": None}


def biased_errors(count):
    rng = np.random.default_rng(0)
    errors = rng.exponential(1, (count, 2)) @ [[10, 4], [0, 8]] - [15, 9]
    return pd.DataFrame(errors, columns=FARMS.index)


def running_costs(grid, outputs):
    total = 0
    for (unit, row), output in zip(grid.units.iterrows(), outputs.T, strict=True):
        total += row["constant"] + row["linear"] * output + row["quadratic"] * output**2
        if len(lines := grid.segments[grid.segments["unit"] == unit]):
            total += np.max([a + b * output for a, b in lines[["intercept", "slope"]].values], 0)
    return total


def replay(model, schedule, errors):
    """The mean cost of reserves and energy, with a check that each sample balances."""
    outputs = pd.DataFrame([schedule.units["output"]] * len(errors))
    moves = errors.to_numpy() @ model.groups.T @ model.participation.value.T
    outputs[model.providers.index] -= moves
    farms = schedule.farms
    wind = (farms["forecast"] + errors).to_numpy() @ (farms["scheduled"] / farms["forecast"])
    assert outputs.to_numpy().sum(axis=1) + wind == approx(model.grid.load.sum())
    return running_costs(model.grid, outputs.to_numpy()).mean() + schedule.reserve_cost


@pytest.mark.parametrize("curtailment", CURTAILMENTS)
@pytest.mark.parametrize("costs", COSTS)
def test_the_objective_is_the_mean_cost_of_the_policy(tmp_path, costs, curtailment):
    grid, errors = triangle(tmp_path, *COSTS[costs]), biased_errors(300)
    grid.units["max_reserve"] = np.inf if curtailment == "none" else 15
    model = Dispatch(grid, FARMS, errors, curtailment=curtailment, **OPTIONS)
    schedule = model.solve(method="cvar")
    assert (schedule.farms["curtailed"].sum() > 1) == (curtailment != "none")
    mean = replay(model, schedule, errors)
    at_forecast = running_costs(grid, schedule.units[["output"]].to_numpy().T).item()
    assert schedule.energy_cost == approx(at_forecast)
    assert schedule.balancing_cost == approx(mean - at_forecast - schedule.reserve_cost)
    assert schedule.expected_cost == approx(mean, rel=1e-9)
    assert schedule.result.objective == approx(mean, rel=1e-3 if costs == "piecewise" else 1e-6)
    assert schedule.result.objective <= mean * (1 + 1e-6)


@pytest.mark.parametrize("costs", COSTS)
def test_the_optimum_is_that_of_a_model_with_every_sample(tmp_path, costs):
    grid, errors = triangle(tmp_path, *COSTS[costs]), biased_errors(12)
    model = Dispatch(grid, FARMS, errors, **OPTIONS)
    found = model.solve(method="cvar").result.objective
    total = 0
    for position, (unit, row) in enumerate(grid.units.iterrows()):
        output = model.output[position] - model.participation[position, 0] * errors.values.sum(1)
        total += row["constant"] + row["linear"] * output + row["quadratic"] * cp.square(output)
        if len(lines := grid.segments[grid.segments["unit"] == unit]):
            total += cp.maximum(*(a + b * output for a, b in lines[["intercept", "slope"]].values))
    objective = cp.Minimize(cp.mean(total) + model.reserve_cost)
    model.problem = cp.Problem(objective, model.problem.constraints)
    assert found == approx(model.solve(method="cvar").result.objective, rel=1e-6)


def test_variance_is_shared_in_inverse_proportion_to_curvature(tmp_path):
    grid = triangle(tmp_path, UNLIMITED, *COSTS["quadratic"])
    errors = pd.DataFrame({"north": [-10.0, 10], "south": 0.0})
    schedule = Dispatch(grid, FARMS, errors, ball=Wasserstein(0), reserve_cost=1).solve(
        method="cvar"
    )
    assert schedule.units["participation"].tolist() == approx([2 / 7, 5 / 7], abs=5e-3)
    assert schedule.balancing_cost == approx(100 / (1 / 0.05 + 1 / 0.02), rel=1e-3)


@pytest.mark.parametrize("costs", COSTS)
def test_nodal_prices_are_slopes_of_the_expected_cost(tmp_path, costs):
    grid, errors = triangle(tmp_path, *COSTS[costs], ("0.1 0 160", "0.1 0 120")), biased_errors(100)

    def solved(bus, more):
        changed = replace(grid, load=grid.load + more * (grid.load.index == bus))
        return Dispatch(changed, FARMS, errors, **OPTIONS).solve(method="cvar")

    prices = solved(10, 0).buses["price"]
    assert prices[70] > prices[10] + 1
    for bus in 10, 70:
        below, above = (solved(bus, more).result.objective for more in (-0.05, 0.05))
        assert (above - below) / 0.1 == approx(prices[bus], rel=2e-3)


@pytest.mark.filterwarnings("error")
def test_a_piecewise_unit_without_an_upper_limit(tmp_path):
    grid, errors = triangle(tmp_path, *COSTS["piecewise"]), biased_errors(20)
    limited = Dispatch(grid, FARMS, errors, **OPTIONS).solve(method="cvar")
    grid.units["pmax"] = np.inf
    unlimited = Dispatch(grid, FARMS, errors, **OPTIONS).solve(method="cvar")
    assert unlimited.result.objective == approx(limited.result.objective)


def test_segments_may_be_unordered_repeated_or_never_the_highest():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"constant": 1.0, "linear": 2.0, "quadratic": 0.0}, ["a"])
    for _ in range(20):
        slopes, intercepts = rng.integers(-4, 5, (2, 7))
        segments = pd.DataFrame({"unit": "a", "slope": slopes, "intercept": intercepts})
        outputs = rng.uniform(-9, 9, (50, 1))
        expected = 1 + 2 * outputs.mean() + (intercepts + slopes * outputs).max(axis=1).mean()
        assert CostCurves(table, segments).mean(outputs) == approx(expected)


def test_wind_that_tends_to_exceed_its_forecast_is_used():
    system = rts_system()
    study = wind_study(system.farms, system.wind, "2020-08-24 13:00")
    grid = system.grid_at(study.time)
    model = Dispatch(grid, study.farms, study.errors, ball=Wasserstein(radius=0.5), caps=None)
    schedule = model.solve()
    assert schedule.result.objective == approx(replay(model, schedule, study.errors), rel=1e-4)
    assert replay(model, schedule, study.held_out) < 0.995 * Dispatch(grid).solve().energy_cost


def test_the_benchmarks_by_hand_price_the_same_model():
    instance = wind_instance(39, 60, n_farms=3)
    instance = replace(instance, errors=instance.errors - 10)
    by_hand = DispatchWorkload.of(instance).cvar_by_hand().solve(solver="CLARABEL")
    assert instance.dispatch().solve(method="cvar").expected_cost == approx(by_hand, rel=1e-6)
