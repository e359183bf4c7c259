import dataclasses
import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from calibration.reserves import normal, reserve

import ccopt
from ccopt.cvxpy import solve

TOY = np.arange(1.0, 11)


def test_risks_of_the_toy():
    problem, safe, _ = reserve(TOY, risk=0.2, radius=0.05)
    result = solve(problem)
    assert (result.objective, result.bound, result.gap) == pytest.approx((9.5, 9.5, 0), abs=1e-8)
    own = result[safe]
    assert own is result["safe"]
    assert (own.worst_case_risk, own.empirical_risk, own.regularizer) == pytest.approx(
        (0.2, 0.1, 0.1)
    )
    assert "objective 9.5" in str(result)
    assert "safe: risk 0.2" in str(result)


@pytest.mark.parametrize("method", ["cvar", "refine"])
@pytest.mark.parametrize(("sense", "factor"), [(cp.Minimize, 3), (cp.Maximize, -3)])
def test_duals_are_in_the_models_own_sense(method, sense, factor):
    _, safe, x = reserve(TOY, risk=0.2, radius=0.05)
    own = solve(cp.Problem(sense(factor * x), [safe]), method=method)[safe]
    assert own.duals == pytest.approx({"cover": -factor})
    assert ("final convex model" in own.duals_of) == (method == "refine")


def test_a_result_is_frozen_and_holds_no_model():
    samples = normal(200)
    problem, safe, _ = reserve(samples, radius=0.01)
    result = solve(problem)
    pickled = pickle.dumps(result)
    assert b"cvxpy" not in pickled
    samples[:] = 0
    assert pickle.loads(pickled)[safe].advice == result[safe].advice
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.objective = 0


def test_an_unknown_constraint_is_an_error_that_lists_the_known():
    result = solve(reserve(TOY, radius=0)[0])
    for stranger in ("other", reserve(TOY, radius=0)[1], 0):
        with pytest.raises(ccopt.CcoptError, match="which has 'safe'"):
            result[stranger]


def test_without_a_decision_there_are_no_risks():
    own = solve(reserve(TOY, risk=0.2, radius=0.5, cap=11)[0])["safe"]
    assert (own.radius, own.worst_case_risk, own.regularizer, own.duals) == (0.5, None, None, None)
    with pytest.raises(ccopt.InputError, match="no decision"):
        own.validate(TOY)


def test_validation_matches_columns_by_name_and_groups_by_one():
    own = solve(reserve(pd.DataFrame({"a": TOY, "b": -TOY}), risk=0.2, radius=0)[0])["safe"]
    new = pd.DataFrame({"day": ["x", "x", "y", "y"], "b": 0.0, "a": [1, 2, 3, 9.0]})
    validation = own.validate(new, by="day")
    assert [validation.rate, validation.by_group["y"].rate] == [0.25, 0.5]


def test_the_report_calibrates_or_says_why_it_cannot(tmp_path):
    result = solve(reserve(normal(200), radius=0.5)[0])
    result.report(tmp_path / "radius.html")
    assert "wasteful" in (tmp_path / "radius.html").read_text(encoding="utf-8")
    assert "at least 14" in solve(reserve(TOY, risk=0.2, radius=0.5)[0]).report().text()


def test_result_is_exported_without_heavy_imports():
    heavy = {"cvxpy", "pyomo", "pandas", "highspy", "joblib", "scipy.stats"}
    code = f"import sys; from ccopt import Result, Status; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
