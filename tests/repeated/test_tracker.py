import copy
import json
import math
import os
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from calibration.reserves import normal, reserve
from scipy import stats

import ccopt
import ccopt.pyomo
from ccopt import CcoptWarning, InputError, RadiusTracker, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, least_risk, reformulate, solve

VERSION_1 = """{
  "format": "ccopt.RadiusTracker",
  "version": 1,
  "identity": "5f0c1d",
  "step": 0.05,
  "floor": -0.05,
  "regularizers": [0.02],
  "failures": [0.75],
  "periods": 10,
  "lapses": 2,
  "lapsed": false
}"""


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "tracker.json").write_text(VERSION_1)
    return tmp_path / "tracker.json"


def test_the_first_solve_calibrates_and_the_next_repeats_it():
    tracker = RadiusTracker()
    problem, safe, _ = reserve(normal(300), radius=tracker)
    assert (tracker.regularizer, tracker.failure_rate) == (None, None)
    first, second, auto = solve(problem), solve(problem), solve(reserve(normal(300))[0])
    assert first.objective == auto.objective == pytest.approx(second.objective)
    assert second[safe].ball.radius == pytest.approx(auto["safe"].radius)
    assert "(tracked)" in str(second)


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize("spread", [1e-3, 50])
def test_the_radius_is_the_papers_at_the_samples_density(saved, p, spread):
    samples = spread * stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    radius = solve(reserve(samples, radius=RadiusTracker.load(saved), p=p)[0])["safe"].radius
    density = stats.norm.pdf(stats.norm.ppf(0.9)) / spread
    assert radius == pytest.approx(0.02 ** (1 + 1 / p) / (p + 1) ** (1 / p) / density, rel=0.1)


ADVERSARIES = {  # From the period and the reserve. None goes beyond 4.
    "just above": lambda t, x: min(x + 1e-3, 4),
    "shift": lambda t, x: 3.9 * (t > 10),
    "lulls": lambda t, x: min(x + 1e-3, 4) * (t // 20 % 2),
}


@pytest.mark.parametrize("name", ADVERSARIES)
@pytest.mark.parametrize("samples", [normal(100), np.zeros(100)], ids=["normal", "constant"])
def test_the_long_run_rate_is_bounded_whatever_happens(name, samples):
    tracker, failures, result, highest = RadiusTracker(step=0.25), 0, None, 0
    problem, safe, x = reserve(samples, risk=0.2, radius=tracker)
    solve(problem)
    start = tracker.regularizer
    for t in range(60):
        result = solve(problem, start=result)
        outcome = ADVERSARIES[name](t, float(x.value))
        failures += outcome > x.value + 1e-8
        tracker.observe(result[safe], outcome)
        highest = max(highest, tracker.regularizer)
        assert failures - 0.2 * (t + 1) <= (tracker.regularizer - start) / 0.25 + 1e-9
    assert tracker.failure_rate == pytest.approx(failures / 60)
    assert (highest < 3, tracker.lapses) == (True, 0)


def test_a_radius_that_cannot_be_met_gives_the_safest_decision_and_lapses():
    tracker, cap = RadiusTracker(step=0.5), cp.Parameter(value=2.0)
    problem, safe, x = reserve(normal(300), cap=cap, radius=tracker)
    tracker.observe(solve(problem)[safe], [9.0])
    with pytest.warns(CcoptWarning, match="lapsed"):
        result = solve(problem)
    assert x.value == pytest.approx(2, abs=0.01)
    assert "lapsed" in result.message and "lapsed" in repr(tracker) and tracker.lapsed
    cap.value = -5
    with pytest.warns(CcoptWarning, match="lapsed"):
        failed = solve(problem)
    assert failed.status == "infeasible"
    with pytest.raises(InputError, match="no decision"):
        tracker.observe(failed[safe], [0.0])
    cap.value = 100
    assert solve(problem).objective > 2
    assert (tracker.lapsed, tracker.lapses, tracker.periods) == (False, 2, 1)


def test_only_the_tracker_that_a_limit_touches_lapses(saved):
    tight, free = RadiusTracker.load(saved), RadiusTracker.load(saved)
    (_, one, x), (_, other, y) = (reserve(normal(300), radius=own) for own in (tight, free))
    cap = solve(reserve(normal(300), radius=0)[0]).objective + 0.05
    with pytest.warns(CcoptWarning, match="lapsed"):
        solve(cp.Problem(cp.Minimize(x + y), [one, other, x <= cap]))
    assert (tight.lapsed, free.lapsed, x.value < y.value) == (True, False, True)


def test_too_few_samples_to_calibrate_still_give_a_decision():
    result = solve(reserve(normal(10), radius=RadiusTracker())[0])
    assert result.objective > normal(10).max()
    assert "No radius could be calibrated" in result.message


def test_individual_rows_are_tracked_each_by_itself():
    tracker, x = RadiusTracker(), cp.Variable(2)
    xi = Uncertain(pd.DataFrame(normal(300, columns=[2]), columns=["a", "b"]))
    safe = ChanceConstraint([xi <= x], risk=0.1, ball=Wasserstein(tracker), joint=False)
    own = solve(cp.Problem(cp.Minimize(cp.sum(x)), [safe]))[safe]
    start = tracker.regularizer
    for outcome in (pd.Series({"b": 0.0, "a": 9.0}), [0, 9], np.array([[9, 0], [0, 0]])):
        tracker.observe(own, outcome)
    assert tracker.failure_rate == pytest.approx(1.5 / 3)
    assert tracker.regularizer == pytest.approx(start + 0.05 * (1.5 - 0.3))


def test_an_abstract_pyomo_models_instances_share_the_tracker():
    tracker, m = RadiusTracker(), pyo.AbstractModel()
    m.error, m.x = ccopt.pyomo.Uncertain(normal(300)), pyo.Var()
    m.safe = ccopt.pyomo.ChanceConstraint(
        rule=lambda m: m.error <= m.x, risk=0.1, ball=Wasserstein(tracker)
    )
    m.cost = pyo.Objective(rule=lambda m: m.x)
    first = ccopt.pyomo.solve(m.create_instance())
    tracker.observe(first["safe"], [5.0, 0.0])
    assert ccopt.pyomo.solve(m.create_instance()).objective > first.objective
    assert copy.deepcopy(tracker) is not tracker


def test_a_saved_tracker_goes_on_as_the_live_one(tmp_path):
    live = RadiusTracker()
    kept = pickle.dumps(solve(reserve(normal(300), radius=live)[0]))
    loaded = RadiusTracker.load(live.save(tmp_path / "tracker.json"))
    for tracker in (live, loaded):
        tracker.observe(pickle.loads(kept)["safe"], 2 * normal(24))
    first, second = (solve(reserve(normal(300, 1), radius=own)[0]) for own in (live, loaded))
    assert (first.objective, repr(live)) == (second.objective, repr(loaded))


def test_a_file_of_version_1_opens(saved):
    own = RadiusTracker.load(str(saved))
    assert (own.regularizer, own.failure_rate, own.periods, own.lapses) == (0.02, 0.075, 10, 2)
    assert json.loads(own.save(saved).read_text()) == json.loads(VERSION_1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "damaged"),
        (VERSION_1[:90], "damaged"),
        ("[1]", "not a saved"),
        ('{"version": 1}', "not a saved"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (VERSION_1.replace("[0.02]", "[NaN]"), "regularizers"),
        (VERSION_1.replace("[0.02]", "[]"), "regularizers"),
        (VERSION_1.replace("[0.75]", "[11]"), "failures"),
        (VERSION_1.replace('"periods": 10,', ""), "periods.*missing"),
        (VERSION_1.replace("0.05,", '"0.05",', 1), "step"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(saved, text, cause):
    saved.write_text(text)
    with pytest.raises(InputError, match=cause) as error:
        RadiusTracker.load(saved)
    assert str(saved) in str(error.value)


def test_a_failed_save_loses_nothing(saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space"):
        RadiusTracker().save(saved)
    assert [path.read_text() for path in saved.parent.iterdir()] == [VERSION_1]


def test_misuse_is_refused_and_changes_nothing(tmp_path):
    tracker, samples = RadiusTracker(), normal(100)
    problem, safe, x = reserve(samples, radius=tracker)
    result, twin = solve(problem), reserve(samples, radius=tracker)[1]
    refusals = {
        r"result\[constraint\]": lambda: tracker.observe(result, [1.0]),
        "not solved with this": lambda: RadiusTracker().observe(result[safe], [1.0]),
        "(?i)nan|missing": lambda: tracker.observe(result[safe], [np.nan]),
        "share": lambda: solve(cp.Problem(cp.Minimize(x), [safe, twin])),
        "risk 0": lambda: solve(reserve(samples, risk=0, radius=tracker)[0]),
        "numeric radii": lambda: least_risk(problem, safe),
        "numeric radius": lambda: reformulate(problem, method="cvar"),
        "not a RadiusTracker": lambda: ccopt.worst_case(result[safe].event, samples, safe.ball),
        "No such file": lambda: RadiusTracker.load(tmp_path / "none.json"),
        "step": lambda: RadiusTracker(step=0),
    }
    for cause, call in refusals.items():
        with pytest.raises(InputError, match=cause):
            call()
    assert tracker.periods == 0
