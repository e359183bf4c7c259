"""Nonlinear hosts: `reformulate` and `calibrate` with a nonlinear solver."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import minimize

from ccopt import CcoptError, InputError, ModelError, Wasserstein
from ccopt.pyomo import (
    ChanceConstraint,
    CVaR,
    Expectation,
    Uncertain,
    calibrate,
    reformulate,
    solve,
)

RETURNS = np.random.default_rng(2).normal(0.05, 0.2, (150, 4))
TASTES = [1.0, 1.3, 1.6, 2.0]


@pytest.fixture(params=["ipopt", "scip_direct"])
def solver(request):
    if not pyo.SolverFactory(request.param).available(exception_flag=False):
        pytest.skip(f"{request.param} is not installed")
    return request.param


def run(plain, solver):
    options = {"limits/gap": 1e-7, "limits/time": 30} if solver == "scip_direct" else {}
    pyo.SolverFactory(solver).solve(plain, options=options)


def utility(gain=pyo.log):
    m = pyo.ConcreteModel()
    m.r, m.x = Uncertain(RETURNS), pyo.Var(range(4), bounds=(0, 1))
    m.loss = pyo.Expression(expr=-sum(m.r[j] * m.x[j] for j in range(4)))
    m.utility = pyo.Objective(expr=sum(TASTES[j] * gain(1 + m.x[j]) for j in m.x), sense=-1)
    return m


def test_a_logarithmic_host_meets_the_optimum_of_its_formula(solver):
    m = utility()
    m.safe = ChanceConstraint(m.loss <= 0.1, risk=0.1, ball=Wasserstein(0.01))
    run(reformulate(m, method="cvar"), solver)

    def room(z):
        x, level, excess = z[:4], z[4], z[5:]
        cvar = level + (excess.mean() + 0.01 * np.linalg.norm(x)) / 0.1
        return np.append(excess + RETURNS @ x + level, 0.1 - cvar)

    best = minimize(
        lambda z: -np.log1p(z[:4]) @ TASTES,
        np.full(155, 0.1),
        bounds=[(0, 1)] * 4 + [(None, None)] + [(0, None)] * 150,
        constraints={"type": "ineq", "fun": room},
    )
    assert pyo.value(m.utility) == pytest.approx(-best.fun, abs=1e-4)


def test_a_solvers_tolerance_buys_nothing_at_the_apex(solver):
    m = utility()
    m.utility.expr -= 40 * CVaR(m.loss, risk=0.1, ball=Wasserstein(0.05))
    run(reformulate(m, method="cvar"), solver)
    assert pyo.value(m.utility) == pytest.approx(0, abs=1e-4)


def test_large_squares_keep_their_digits(solver):
    m = utility()
    m.limit = pyo.Constraint(expr=Expectation((1e3 * m.loss) ** 2) <= 1e4)
    run(reformulate(m, method="cvar"), solver)
    x = np.array([variable.value for variable in m.x.values()])
    assert np.mean((RETURNS @ x) ** 2) == pytest.approx(0.01, rel=1e-4)


def calibrated(m, norm):
    m.safe = ChanceConstraint(m.loss <= 0.1, risk=0.15, ball=Wasserstein(norm=norm))
    return m


def test_calibrate_finds_the_radius_of_solve_on_a_model_that_both_take():
    m = calibrated(utility(lambda x: x), norm=1)
    m.x[0].value = 0.5
    calibration = calibrate(m, method="bonferroni", solver="highs")
    assert [variable.value for variable in m.x.values()] == [0.5, None, None, None]
    result = solve(m, method="bonferroni")
    assert calibration[m.safe].radius == pytest.approx(result[m.safe].radius, rel=1e-4)
    calibration = pickle.loads(pickle.dumps(calibration))
    run(reformulate(m, method="bonferroni", calibration=calibration), "highs")
    assert pyo.value(m.utility) == pytest.approx(result.objective)
    with pytest.raises(InputError, match='for the method "bonferroni"'):
        reformulate(m, method="cvar", calibration=calibration)


def test_the_refusals_lead_to_a_safe_decision(solver):
    m = calibrated(utility(), norm=2)
    for refused, kind in ((solve, ModelError), (reformulate, InputError)):
        with pytest.raises(kind, match=r"calibration=.*calibrate\(model"):
            refused(m, method="cvar")
    calibration = calibrate(m, method="cvar", solver=solver)
    assert calibration[m.safe].held_out.upper <= 0.15
    run(reformulate(m, method="cvar", calibration=calibration), solver)
    assert pyo.value(m.utility) == pytest.approx(calibration.objective, rel=1e-3)
    fresh = np.random.default_rng(9).normal(0.05, 0.2, (20_000, 4))
    assert np.mean(-fresh @ [variable.value for variable in m.x.values()] > 0.1) <= 0.15


def test_an_infeasible_model_gets_no_radius():
    m = calibrated(utility(lambda x: x), norm=1)
    m.least = pyo.Constraint(expr=sum(m.x.values()) >= 3.9)
    calibration = calibrate(m, method="cvar", solver="highs")
    with pytest.raises(CcoptError, match="No radius can be recommended"):
        reformulate(m, method="cvar", calibration=calibration)


@pytest.mark.parametrize("solver", ["scip_direct"], indirect=True)
@pytest.mark.parametrize("is_term", [False, True])
def test_the_default_cone_is_held_near_its_apex(solver, is_term):
    m, limit = pyo.ConcreteModel(), 1e-3
    m.x = pyo.Var(range(3), bounds=(0, 1))
    if is_term:
        m.xi, ball, best = Uncertain([-limit, 0]), Wasserstein(0), limit * 3**0.5
        row = m.xi + pyo.sqrt(sum(x**2 for x in m.x.values())) <= limit
    else:  # At x = t (1, 1, 1), the row's CVaR is 3 t + 0.1 / 0.5 * sqrt(3) t.
        m.xi, ball = Uncertain([[1, 1, 1], [0, 0, 0]]), Wasserstein(0.1)
        row, best = sum(m.xi[j] * m.x[j] for j in m.x) <= limit, 3 * limit / (3 + 0.2 * 3**0.5)
    m.cc = ChanceConstraint(row, risk=0.5, ball=ball)
    m.total = pyo.Objective(expr=sum(m.x.values()), sense=pyo.maximize)
    run(reformulate(m, method="cvar"), solver)
    assert pyo.value(m.total) == pytest.approx(best, rel=1e-3)
