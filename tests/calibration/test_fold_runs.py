"""What the folds see, where they run, and how they stop."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import cvxpy as cp
import joblib
import numpy as np
import pytest
from calibration.reserves import normal, reserve

from ccopt import CcoptError, Status, Wasserstein
from ccopt.calibration import final, folds, search, workers
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.methods.outcome import Outcome
from ccopt.methods.run import run

pytestmark = pytest.mark.usefixtures("folds_only")


@pytest.fixture
def unpooled(monkeypatch):
    """Makes a reserve take several trials, as other models do."""
    monkeypatch.setattr(search, "pooled", lambda *_: None)


def test_no_fold_sees_its_held_out_samples_by_any_route(monkeypatch, unpooled):
    samples, x, calls = normal(200), cp.Variable(), []
    xi = Uncertain(samples)
    auto = ChanceConstraint([xi <= x], risk=0.1)
    fixed = ChanceConstraint([xi <= x + 1], risk=0.1, ball=Wasserstein(radius=0.001))

    def spy(program, settings, workspace):
        outcome = run(program, settings, workspace)
        calls.append((program, workspace.start(program), outcome.decision))
        return outcome

    monkeypatch.setattr(folds, "run", spy)
    solve(cp.Problem(cp.Minimize(x), [auto, fixed]))
    assert 10 <= len(calls) <= 15
    for k, (program, start, _) in enumerate(calls):
        seen = np.delete(samples, slice(40 * (k % 5), 40 * (k % 5 + 1)))
        for chance in program.chances:
            assert np.array_equal(chance.samples.values.ravel(), seen)
        assert start is (calls[k - 5][2] if k >= 5 else None)


def test_a_dask_cluster_gives_the_same_answer_as_a_series():
    distributed = pytest.importorskip("distributed")
    x = cp.Variable(3)
    safe = ChanceConstraint([Uncertain(normal(100, columns=[3])) <= x], risk=0.2)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [safe])
    series = solve(problem)
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
        distributed.get_task_stream(client) as tasks,
    ):
        parallel = solve(problem, n_jobs=2)
    assert tasks.data
    assert parallel[safe].advice == series[safe].advice


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading", "sequential"])
def test_every_backend_gives_the_same_answer_as_a_series(backend):
    problem, safe, _ = reserve(normal(200))
    with joblib.parallel_config(backend=backend):
        parallel = solve(problem, n_jobs=2)
    assert parallel[safe].advice == solve(problem)[safe].advice


def test_forked_workers_and_threads_do_not_deadlock():
    script = """
import highspy, joblib, numpy as np, pyomo.environ as pyo
from ccopt.pyomo import ChanceConstraint, Uncertain, solve

highs = highspy.Highs()  # Starts a pool of threads, which a fork loses.
highs.setOptionValue("threads", 2)
highs.run()
m = pyo.ConcreteModel()
m.x = pyo.Var(range(3), domain=pyo.Integers)
m.cost = pyo.Objective(expr=sum(m.x.values()))
m.xi = Uncertain(np.random.default_rng(0).normal(0, 5, (20, 3)))
m.safe = ChanceConstraint(rule=lambda m: [m.xi[j] <= m.x[j] for j in range(3)], risk=0.3)
for backend, solver in [("multiprocessing", None), ("threading", "appsi_highs")]:
    series = solve(m, method="cvar", solver=solver).objective
    with joblib.parallel_config(backend=backend):
        assert solve(m, method="cvar", solver=solver, n_jobs=2).objective == series
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_no_time_means_no_radius_and_no_values():
    problem, safe, x = reserve(normal(200))
    result = solve(problem, time_limit=0)
    assert (result.status, result[safe].radius, x.value) == ("unknown", None, None)
    assert "time limit" in result.message
    assert result.calibrate(time_limit=60).radius == solve(problem)[safe].radius


@pytest.mark.parametrize("how", ["raised", "caught"])
def test_ctrl_c_in_a_fold_stops_everything(monkeypatch, unpooled, how):
    calls = []

    def interrupted(program, settings, workspace):
        calls.append(program)
        if len(calls) == 7 and how == "raised":
            raise KeyboardInterrupt
        return replace(
            run(program, settings), interrupted=len(calls) == 7, cancelled=len(calls) == 7
        )

    monkeypatch.setattr(folds, "run", interrupted)
    problem, safe, x = reserve(normal(200))
    result = solve(problem)
    assert (result.status, result[safe].radius, x.value, len(calls)) == ("unknown", None, None, 7)
    assert "Ctrl-C" in result.message


def test_a_radius_that_passed_is_used_when_time_runs_out(monkeypatch, unpooled):
    calls = []

    def slow(program, settings, workspace):
        calls.append(program)
        late = Outcome(Status.UNKNOWN, interrupted=True)
        return late if len(calls) > 5 else run(program, settings)

    monkeypatch.setattr(folds, "run", slow)
    result = solve(reserve(normal(2000))[0], method="cvar", time_limit=60)
    assert result["safe"].advice.held_out.upper <= 0.1
    assert "smaller radius may also be safe" in result.message


def test_an_infeasible_final_solve_sends_the_search_lower(monkeypatch):
    radii = []

    def first_fails(program, settings):
        radii.append(program.chances[0].ball.radius)
        return Outcome(Status.INFEASIBLE) if len(radii) == 1 else run(program, settings)

    monkeypatch.setattr(final, "run", first_fails)
    samples = np.random.default_rng(0).permutation(np.repeat([0.0, 1, 2], [197, 100, 3]))
    result = solve(reserve(samples + 1e-3 * normal(300))[0])
    assert result["safe"].radius == radii[-1] < radii[0]


def test_progress_goes_to_standard_error(capsys):
    solve(reserve(normal(200))[0], verbose=True)
    shown = capsys.readouterr()
    assert "Calibrating" in shown.err
    assert not shown.out


def test_advice_that_was_interrupted_is_computed_when_asked_again(monkeypatch):
    result = solve(reserve(normal(200), radius=0.01)[0])
    cancelled = Outcome(Status.UNKNOWN, interrupted=True, cancelled=True)
    with monkeypatch.context() as patch, pytest.raises(CcoptError, match="Ctrl-C"):
        patch.setattr(folds, "run", lambda *_, **__: cancelled)
        _ = result["safe"].advice
    assert result["safe"].advice.radius == solve(reserve(normal(200))[0])["safe"].radius


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="joblib starts no workers on one core")
def test_every_core_is_taken_only_after_slow_tasks(monkeypatch):
    clock = iter([0.0, 1.0, 1.0, 1.0 + workers.START_UP_SECONDS])
    monkeypatch.setattr(workers, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    monkeypatch.setattr(workers, "_seconds_in_series", 0.0)
    processes = list(workers.run_tasks([os.getpid] * 4, -1, thread_safe=True))
    assert [pid == os.getpid() for pid in processes] == [True, True, False, False]
    assert os.getpid() not in workers.run_tasks([os.getpid] * 2, -1, thread_safe=True)
