import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from calibration.reserves import normal, reserve
from scipy import stats

import ccopt
from ccopt.calibration import folds
from ccopt.cvxpy import solve

SAMPLES = normal(2000)


@pytest.fixture(scope="module")
def auto():
    return solve(reserve(SAMPLES)[0])


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [(0, "too small"), (0.2, "too small"), (1.2, "about right"), (9, "wasteful")],
)
def test_a_chosen_radius_is_judged_and_priced(auto, factor, verdict):
    problem, safe, x = reserve(SAMPLES, radius=factor * auto["safe"].radius)
    result = solve(problem)
    advice = result[safe].advice
    assert (advice.radius, advice.verdict) == (auto["safe"].radius, verdict)
    assert advice.cost == pytest.approx(auto.objective - result.objective)
    assert verdict in str(advice)
    assert x.value == pytest.approx(result.objective)


def test_advice_is_computed_when_asked_and_once(monkeypatch, folds_only):
    calls, run = [], folds.run
    monkeypatch.setattr(folds, "run", lambda *a, **k: calls.append(1) or run(*a, **k))
    result = solve(reserve(SAMPLES, radius=0.01)[0])
    assert "radius" in str(result) + result._repr_html_()
    assert not calls
    advice, solves = result["safe"].advice, len(calls)
    assert result.calibrate()["safe"] is advice
    assert len(calls) == solves > 0


def test_an_infeasible_radius_gets_advice(auto):
    result = solve(reserve(SAMPLES, radius=1, cap=3)[0])
    assert result.status == "infeasible"
    assert result.calibrate().radius == pytest.approx(auto["safe"].radius)


def test_the_rule_is_the_papers(auto):
    advice = auto["safe"].advice
    assert advice.radius_at(4 * advice.n) == pytest.approx(advice.radius / 4)
    assert advice.boundary_density == pytest.approx(stats.norm.pdf(auto.objective), rel=0.35)
    assert np.mean([fold.risk for fold in advice.by_fold]) == pytest.approx(advice.held_out.risk)


def test_a_risky_period_is_named_by_its_dates():
    samples = pd.Series(normal(1000), pd.date_range("2020-01-01", periods=1000))
    samples.iloc[800:] *= 3
    advice = solve(reserve(samples)[0])["safe"].advice
    assert any("2022-03-11 to 2022-09-26" in doubt for doubt in advice.doubts)


def test_the_frontier_matches_folds_solved_by_hand(auto):
    # At p = 1 and a radius this large, a decision is the mean of the worst tenth plus radius / 0.1.
    rows = auto.frontier([0.1, 0]).set_index("radius")
    for radius in rows.index:
        decisions, failures = [], 0
        for part in np.arange(2000).reshape(5, -1):
            seen = np.sort(np.delete(SAMPLES, part))
            decisions.append(seen[-160:].mean() + 1.25 * radius / 0.1 if radius else seen[-161])
            failures += (SAMPLES[part] > decisions[-1]).sum()
        assert rows.objective[radius] == pytest.approx(np.mean(decisions), rel=0.01)
        assert rows.held_out_risk[radius] == pytest.approx(failures / 2000, abs=6e-4)


def test_the_default_frontier_crosses_the_target(auto):
    frontier = auto.frontier()
    assert frontier.objective.is_monotonic_increasing
    assert list(frontier.safe) == list(frontier.radius > 0.7 * auto["safe"].radius)


def test_the_frontier_goes_on_from_each_folds_own_decision(monkeypatch, folds_only):
    calls, run = [], folds.run

    def spy(program, settings, workspace):
        start, outcome = workspace.start(program), run(program, settings, workspace)
        calls.append((program.chances[0].samples.values.sum(), start, outcome.decision))
        return outcome

    monkeypatch.setattr(folds, "run", spy)
    result = solve(reserve(SAMPLES)[0])
    solves = len(calls)
    assert len(result.frontier()) == 7
    fold_of = {id(decision): fold for fold, _, decision in calls}
    assert calls[solves:] and all(fold_of[id(start)] == fold for fold, start, _ in calls[solves:])


def test_a_frontier_needs_real_radii(auto):
    with pytest.raises(ccopt.InputError, match="radii"):
        auto.frontier([-1])


def test_a_large_constant_cost_does_not_excuse_a_small_radius():
    _, safe, x = reserve(SAMPLES, radius=0)
    assert solve(cp.Problem(cp.Minimize(x + 1e6), [safe]))[safe].advice.verdict == "too small"


@pytest.mark.parametrize("radius", [0, 0.1])
def test_any_radius_is_right_for_a_constraint_that_does_not_bind(radius):
    (_, tight, x), (_, loose, y) = reserve(SAMPLES, radius=0.1), reserve(SAMPLES, radius=radius)
    result = solve(cp.Problem(cp.Minimize(x + y), [tight, loose, y >= 10]))
    assert [c.advice.verdict for c in result] == ["wasteful", "about right"]


def test_cvar_needs_no_radius_on_many_samples():
    advice = solve(reserve(SAMPLES, radius=0)[0], method="cvar")["safe"].advice
    assert (advice.verdict, advice.negligible) == ("about right", True)
