"""A time limit and Ctrl-C both hand back the best certified decision."""

import contextlib
import signal
import threading
import time

import numpy as np
import pytest
from oracle.certificate import certifies
from oracle.description import Chance, Model, Row
from solving.toys import METHODS


def hard_portfolio(n_assets=20):
    """Quick under CVaR, and far beyond any MIP. The last decision is the value at risk."""
    is_share = np.append(np.ones(n_assets), 0)
    rng, riskiness = np.random.default_rng(0), np.linspace(0.2, 1.0, n_assets)
    market = rng.normal(0, 0.02, (500, 1))
    chance = Chance(
        samples=market + rng.normal(0.03 * riskiness, 0.05 * riskiness, (500, n_assets)),
        a0=np.zeros((1, n_assets)),
        a1=-np.eye(n_assets, n_assets + 1)[None],
        b0=np.zeros(1),
        b1=1 - is_share[None],
        risk=0.1,
        radius=1e-5,
        norm=1,
    )
    budget = Row(is_share, 1.0, equality=True)
    return Model(1 - is_share, is_share - 1, np.ones(n_assets + 1), (chance,), rows=(budget,))


@contextlib.contextmanager
def ctrl_c_after(cpu_seconds):
    """Send this process one SIGINT. By CPU time, so that a busy machine does not send it early."""
    finished, due = threading.Event(), time.process_time() + cpu_seconds

    def press():
        while not finished.wait(0.02):
            if time.process_time() > due:
                return signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=press)
    thread.start()
    try:
        yield
    except KeyboardInterrupt:
        pytest.fail("Ctrl-C escaped from solve")
    finally:
        finished.set()
        thread.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("method", METHODS)
def test_no_time_means_unknown_and_no_values(build, method):
    built = build(hard_portfolio())
    result = built.solve(method=method, time_limit=0)
    assert result.status == "unknown"
    assert "time" in result.message
    assert result.objective is None
    assert built.decision() is None


def test_time_limit_returns_a_certified_decision(build):
    model = hard_portfolio()
    built = build(model)
    result = built.solve(method="exact", time_limit=2)
    assert result.status == "feasible"
    assert certifies(model, built.decision())
    assert result.bound is None or result.bound < result.objective


def test_ctrl_c_returns_a_certified_decision(build):
    model = hard_portfolio()
    built = build(model)
    cvar = built.solve(method="cvar")
    with ctrl_c_after(cpu_seconds=1.5):
        result = built.solve(method="exact", time_limit=120)
    assert result.status == "feasible"
    assert "time limit" not in result.message
    assert certifies(model, built.decision())
    assert result.objective < cvar.objective
    assert built.solve(method="cvar").objective == pytest.approx(cvar.objective)
