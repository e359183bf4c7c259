"""Outages, against grids that really lack the line, and against models with every row."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from power_cases import add_row, triangle
from pytest import approx
from scipy.optimize import linprog

import ccopt
from benchmarks.instances import wind_instance
from ccopt import InputError, Wasserstein
from ccopt.cvxpy import solve
from ccopt.models.dispatch import Dispatch
from ccopt.models.matpower import pglib_case
from ccopt.models.security import AT_THIS_RISK, IN_CONFLICT, UNSURVIVABLE, secure


def flows_without(grid, lost, injections):
    """Samples by lines, from the Laplacian of the grid without that line."""
    lines = grid.lines.drop(index=[] if lost is None else [lost])
    buses = grid.load.index.to_numpy()[:, None]
    ends = (buses == lines["from_bus"].to_numpy()) * 1.0 - (buses == lines["to_bus"].to_numpy())
    to_flow, shift = ends.T * lines[["susceptance"]].to_numpy(), lines["shift_flow"].to_numpy()
    angles = np.linalg.solve((ends @ to_flow)[1:, 1:], (injections - ends @ shift).T[1:])
    return pd.DataFrame((to_flow[:, 1:] @ angles).T + shift, columns=lines.index)


def injections_under(grid, schedule, errors):
    """By the manual's rule, from the schedule's tables alone."""
    farms, units = schedule.farms, schedule.units
    wind = np.minimum((farms["forecast"] + errors) * farms["share"], farms["cap"].to_numpy())
    moves = -np.outer(wind.sum(axis=1) - farms["scheduled"].sum(), units["participation"])
    supply = (units["output"].to_numpy() + moves) @ grid.placement(units["bus"], "").T
    supply += wind.to_numpy() @ grid.placement(farms["bus"], "").T
    return supply - grid.load.to_numpy(), moves


def excesses(grid, schedule, errors, rating):
    """Samples by limits: how far each is exceeded."""
    injections, moves = injections_under(grid, schedule, errors)
    parts = {"up": pd.DataFrame(moves - schedule.units["up"].to_numpy())}
    parts["down"] = pd.DataFrame(-moves - schedule.units["down"].to_numpy())
    for lost in [None, *schedule.outages.query("left_out == ''").index]:
        flows = flows_without(grid, lost, injections)
        lines = grid.lines.loc[flows.columns, ["low", "high"]] * (1 if lost is None else rating)
        sides = [flows - lines["high"], lines["low"] - flows]
        parts[lost or "intact"] = pd.concat(sides, axis=1, ignore_index=True)
    return pd.concat(parts, axis=1)


def least_cost(grid, outages, rating):
    """The deterministic optimum, with a row for every line under every outage."""
    units = grid.units
    at = np.r_[np.zeros((1, len(grid.load))), grid.placement(units["bus"], "").T.toarray()]
    A, b = [], []
    for lost in [None, *outages]:
        flows = flows_without(grid, lost, at - grid.load.to_numpy())
        lines = grid.lines.loc[flows.columns, ["low", "high"]] * (1 if lost is None else rating)
        base, factors = flows.iloc[0], (flows.iloc[1:] - flows.iloc[0]).T
        A += [factors, -factors]
        b += [lines["high"] - base, base - lines["low"]]
    balance = {"A_eq": np.ones((1, len(units))), "b_eq": [grid.load.sum()]}
    bounds = units[["pmin", "pmax"]].to_numpy()
    found = linprog(units["linear"], np.vstack(A), np.hstack(b), bounds=bounds, **balance)
    return found.fun + units["constant"].sum() if found.success else None


@pytest.mark.parametrize(("buses", "rating"), [(14, 1.0), ("30_ieee", 1.0), (39, 1.0), (57, 1.1)])
def test_the_secure_optimum_is_that_of_every_row(buses, rating):
    grid = pglib_case(buses)
    shifts = np.random.default_rng(0).normal(0, 2, len(grid.lines))
    grid = replace(grid, lines=grid.lines.assign(shift_flow=shifts))
    schedule = Dispatch(grid, contingencies="n-1", emergency_rating=rating).solve()
    reasons = schedule.outages["left_out"]
    held = reasons.index[reasons == ""]
    assert schedule.result.objective == approx(least_cost(grid, held, rating), rel=1e-6)
    for lost, reason in reasons.items():
        is_split = replace(grid, lines=grid.lines.drop(lost)).islands.any()
        assert is_split == (reason == "splits the grid")
        if reason in (UNSURVIVABLE, IN_CONFLICT):
            assert (least_cost(grid, [lost], rating) is None) == (reason == UNSURVIVABLE)
            assert least_cost(grid, [*held, lost], rating) is None
    assert schedule.outages.loc[held, "loading"].max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"curtailment": "pro-rata"}, "refine"),
        ({"curtailment": "none", "caps": 150}, "refine"),
        ({"curtailment": "none", "ball": Wasserstein(0.3, p=2, norm=1)}, "refine"),
        ({"curtailment": "pro-rata", "bounded": True, "ball": Wasserstein(2.0)}, "refine"),
        ({"curtailment": "none", "ball": Wasserstein(0.05, scale=[1, 4, 2])}, "cvar"),
        ({"curtailment": "none", "joint": False}, "refine"),
    ],
)
def test_the_reported_risk_is_that_of_every_outage(options, method):
    instance, rating = wind_instance(39, 500, n_farms=3), 1.15
    grid, farms = instance.grid, instance.farms
    errors = instance.errors.clip(-farms["forecast"], farms["capacity"] - farms["forecast"], axis=1)
    fitted, held_out = errors[:150], errors[150:]
    model = replace(instance, errors=fitted).dispatch(
        risk=0.1, contingencies="n-1", emergency_rating=rating, **options
    )
    schedule = model.solve(method=method)
    limits = schedule.result["limits"]
    assert any(name.startswith("outage") for name in limits.event.names)

    # Below the caps the excesses are affine, which gives every row of every outage.
    origin = model.wind.scheduled - farms["forecast"].to_numpy()
    steps = pd.DataFrame(origin - np.r_[np.zeros((1, 3)), np.eye(3)], columns=farms.index)
    at = excesses(grid, schedule, steps, rating).to_numpy()
    A, b = (at[0] - at[1:]).T, 1e-7 - at[0]
    A[abs(A) < 1e-9] = 0
    b += A @ origin
    groups = [np.arange(len(b))] if limits.joint else np.arange(len(b))[:, None]
    events = (ccopt.LinearEvent(A[rows], b[rows]) for rows in groups)
    clipped = np.minimum(fitted, model.wind.ceiling)
    risk = max(ccopt.worst_case(each, clipped, limits.ball).risk for each in events)
    assert risk <= 0.1 + 1e-6
    assert limits.worst_case_risk == approx(risk, abs=1e-4)

    wider = 1.5 * held_out
    beyond = excesses(grid, schedule, wider, rating)
    failed = (beyond > 1e-6).any(axis=1)
    replay = pickle.loads(pickle.dumps(schedule)).replay(wider)
    assert replay["failed"].tolist() == failed.tolist()
    overload = beyond.drop(columns=["up", "down"], level=0).max(axis=1).clip(0)
    assert replay["overload"].to_numpy() == approx(overload.to_numpy(), abs=1e-5)
    assert 0 < schedule.validate(wider).rate == approx(failed.mean())
    by_outage = (
        (excesses(grid, schedule, fitted, rating) > 1e-6).T.groupby(level=0).any().mean(axis=1)
    )
    risks = schedule.outages["risk"].dropna()
    assert risks.to_numpy() == approx(by_outage[risks.index].to_numpy())


def rated_triangle(folder, *ratings, emergency=0):
    """Its lines are 10-25, 10-70 and 25-70."""
    grid = triangle(folder, ("0.1 0 160 0 0", f"0.1 0 160 0 {emergency}"))
    return replace(grid, lines=grid.lines.assign(high=ratings, low=-np.array(ratings)))


@pytest.mark.parametrize(("emergency", "cheap"), [(0, 160), (200, 180), (170, 170)])
def test_the_case_s_emergency_rating_holds_after_an_outage(tmp_path, emergency, cheap):
    # Without 10-25, all that bus 10 makes takes 10-70. With it, that line allows 180 MW.
    grid = rated_triangle(tmp_path, np.inf, 160, np.inf, emergency=emergency)
    schedule = Dispatch(grid, contingencies=["10-25"]).solve()
    assert schedule.units.loc[1, "output"] == approx(cheap)
    assert schedule.outages.loc["10-25", "line"] == "10-70"
    assert schedule.buses["price"][[10, 25]].tolist() == approx([10, 30])


def test_outages_that_are_left_out_are_named(tmp_path):
    spur = add_row("bus", "99 1 5 0 0 0 1 1 0 230 1 1.1 0.9")
    grid = triangle(tmp_path, spur, add_row("branch", "99 70 0 0.1 0 0 0 0 0 0 1 -360 360"))
    schedule = Dispatch(grid, contingencies="N-1").solve()
    assert "99-70 (splits the grid); 25-70 (no dispatch survives it)" in schedule.message
    assert schedule.units.loc[1, "output"] == approx(160)


def test_an_outage_that_only_the_errors_make_fatal(tmp_path):
    # Without 25-70, the 150 MW that the farm leaves to be supplied take 10-70, of 160 MW.
    grid = triangle(tmp_path)
    farms = pd.DataFrame({"bus": [70], "forecast": [150.0]})
    options = {"ball": Wasserstein(0), "contingencies": ["25-70"], "curtailment": "none"}
    for size, reason in (9, ""), (11, AT_THIS_RISK):
        schedule = Dispatch(grid, farms, size * np.array([[-1.0], [0], [1]]), **options).solve()
        assert schedule.result.objective is not None
        assert schedule.outages["left_out"].tolist() == [reason]


def test_no_outage_is_blamed_for_a_grid_that_fails_without_any(tmp_path):
    schedule = Dispatch(rated_triangle(tmp_path, 100, 100, 100), contingencies="n-1").solve()
    assert schedule.result.status == "infeasible"
    assert (schedule.outages["left_out"] == "").all()


def test_no_outage_is_left_out_or_overlooked_for_lack_of_time():
    model = wind_instance(39, 100).dispatch(contingencies="n-1", emergency_rating=1.2)
    schedule = model.solve(time_limit=1e-6)
    assert schedule.result.objective is None and schedule.result.interrupted
    assert set(schedule.outages["left_out"]) == {"", "splits the grid"}


def test_added_constraints_hold_and_a_plain_solve_is_refused(tmp_path):
    model = Dispatch(triangle(tmp_path), contingencies=["10-25"])
    with pytest.raises(ccopt.CcoptError, match=r"only Dispatch\.solve adds"):
        solve(model.problem)
    model.problem += type(model.problem)(0 * model.problem.objective, [model.output[0] <= 120])
    assert model.solve().units.loc[1, "output"] == approx(120)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"contingencies": ["70-10"]}, "no AC line 70-10 in service"),
        ({"contingencies": "n-2"}, 'give "n-1"'),
        ({"contingencies": "n-1", "emergency_rating": 0.9}, "at least 1"),
        ({"contingencies": "n-1", "emergency_rating": 120}, "for 120%"),
        ({"emergency_rating": 1.2}, "needs contingencies"),
    ],
)
def test_bad_arguments(tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        Dispatch(triangle(tmp_path), **arguments)


def test_a_calibrated_or_tracked_radius_meets_the_outages(tmp_path):
    # Without 10-25, the cheap unit sends what it makes down 10-70, of 160 MW.
    grid = rated_triangle(tmp_path, np.inf, 160, np.inf)
    farms = pd.DataFrame({"bus": [70], "forecast": [150.0]})
    errors = np.random.default_rng(0).normal(0, 15, (300, 1))
    for radius in "auto", (tracker := ccopt.RadiusTracker()):
        model = Dispatch(grid, farms, errors, ball=Wasserstein(radius), contingencies=["10-25"])
        schedule = model.solve()
        assert schedule.result["limits"].radius > 0
        table = pd.DataFrame(errors)
        assert (excesses(grid, schedule, table, 1) > 1e-6).any(axis=1).mean() < 0.05
    tracker.observe(schedule.result["limits"], schedule.validate([[-150.0], [0], [0], [150]]))
    assert (tracker.failure_rate, tracker.lapses) == (0.25, 0)


def test_an_outage_at_which_the_search_fails_without_an_overload_is_left_out(tmp_path):
    model = Dispatch(triangle(tmp_path), contingencies=["10-25"])

    def stumbling(problem):
        """As a local search may, it misses the decision, but not when it seeks only feasibility."""
        is_secure = len(problem.constraints) >= len(model.problem.constraints)
        result = solve(problem)
        if is_secure and problem.objective is model.problem.objective:
            return replace(result, status=ccopt.Status.UNKNOWN, objective=None)
        return result

    result, outages = secure(model, model.outages, stumbling)
    assert result.objective is not None and outages.reasons.tolist() == [AT_THIS_RISK]
