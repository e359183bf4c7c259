"""`Expectation` and `CVaR`, against sums over the samples and duals written by hand."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest

import ccopt
from ccopt.cvxpy import (
    ChanceConstraint,
    CVaR,
    DecisionRule,
    Expectation,
    Uncertain,
    reformulate,
    solve,
)

rng = np.random.default_rng(0)
DATA = rng.normal(0.3, 1, size=(30, 8))
BALL = ccopt.Wasserstein(radius=0.1)
ROOT = rng.normal(size=(3, 8))

LOSSES = {
    "affine": lambda e: cp.sum(e),
    "one maximum": lambda e: cp.max(e) + e[0],
    "merged maxima": lambda e: 2 * cp.norm1(e[:3]) - e[4],
    "many maxima": lambda e: np.arange(1, 9) @ cp.pos(e) + cp.norm(e, "inf") + e[0],
    "squares": lambda e: cp.sum_squares(e) / 3 + np.arange(8) @ cp.abs(e) ** 2 + cp.abs(e[0]),
    "quadratic form": lambda e: cp.quad_form(e, ROOT.T @ ROOT) - cp.quad_form(e, -np.eye(8)),
    "squared norm": lambda e: cp.norm(e) ** 2 + cp.quad_over_lin(e, 4),
    "products": lambda e: e @ e + cp.sum(cp.multiply(e, e)) + e.T @ (ROOT.T @ ROOT) @ e,
    "no squares after all": lambda e: 0 * cp.sum_squares(e) + e[0],
    "concave": lambda e: cp.sum(cp.minimum(e, 1)) - cp.square(e[0]),
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_value_is_the_mean_over_the_samples(name):
    x, weights = cp.Variable(8), np.arange(1.0, 31)
    term = Expectation(LOSSES[name](cp.multiply(xi := Uncertain(DATA, weights=weights), x) + x))
    assert term.value is None
    assert term.is_convex() == (name != "concave")
    assert term.is_concave() == (name in ("affine", "no squares after all", "concave"))
    for value in rng.normal(size=(2, 8)):
        x.value = value
        losses = [LOSSES[name](cp.multiply(sample, x) + x).value for sample in DATA]
        assert term.value == pytest.approx(np.average(losses, weights=weights))
    xi.update(DATA[-1:])
    assert term.value == pytest.approx(losses[-1])


def test_the_value_follows_parameters():
    x, risk, radius = cp.Variable(8, value=ROOT[0]), cp.Parameter(), cp.Parameter()
    term = CVaR(Uncertain(DATA) @ x, risk=risk, ball=ccopt.Wasserstein(radius))
    for risk.value, radius.value in ((0.1, 0.0), (0.2, 0.3)):
        tail = np.sort(DATA @ x.value)[-round(30 * risk.value) :]
        premium = radius.value * np.linalg.norm(x.value) / risk.value
        assert (2 * term).value == pytest.approx(2 * (tail.mean() + premium))


def portfolio(risk=0.2, radius=0.1):
    """Mean and CVaR of the loss, with a floor on the mean."""
    returns, x = Uncertain(DATA), cp.Variable(8, nonneg=True)
    tail = CVaR(-returns @ x, risk=risk, ball=ccopt.Wasserstein(radius), name="tail")
    floor = Expectation(returns @ x) >= 0.4
    return cp.Problem(cp.Minimize(tail), [cp.sum(x) == 1, floor]), returns


def portfolio_by_hand(data=DATA, risk=0.2, radius=0.1):
    x, level = cp.Variable(8, nonneg=True), cp.Variable()
    tail = level + (cp.sum(cp.pos(-data @ x - level)) / len(data) + radius * cp.norm(x)) / risk
    floor = data.mean(axis=0) @ x >= 0.4
    return cp.Problem(cp.Minimize(tail), [cp.sum(x) == 1, floor]).solve(
        "CLARABEL"
    ), floor.dual_value


def test_solving_copies_and_reformulations():
    (problem, _), (expected, price) = portfolio(), portfolio_by_hand()
    result, floor = solve(problem), problem.constraints[1]
    assert result.status == "optimal" and result.objective == pytest.approx(expected, rel=1e-4)
    assert problem.value == result.objective == problem.objective.expr.value
    assert floor.dual_value == pytest.approx(price, rel=1e-2) and floor.violation() < 1e-7
    restored, earlier = pickle.loads(pickle.dumps((problem, result)))
    assert restored.objective.value == problem.value
    assert solve(restored, start=earlier).objective == pytest.approx(expected, rel=1e-4)
    twin = copy.deepcopy(portfolio()[0])
    assert reformulate(twin, method="cvar").solve("CLARABEL") == pytest.approx(expected, rel=1e-6)
    assert twin.objective.value == pytest.approx(expected, rel=1e-6)
    assert twin.constraints[1].dual_value == pytest.approx(price, rel=1e-3)
    assert solve(copy.deepcopy(problem)).objective == pytest.approx(expected, rel=1e-4)


def test_solving_again():
    risk, radius = cp.Parameter(value=0.2), cp.Parameter(value=0.1)
    problem, returns = portfolio(risk, radius)
    result, plain = solve(problem), reformulate(problem, method="cvar")
    risk.value, radius.value = 0.3, 0.02
    returns.update(DATA[:20])
    expected = portfolio_by_hand(DATA[:20], 0.3, 0.02)[0]
    assert solve(problem, start=result).objective == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ccopt.ModelError, match="has changed"):
        plain.solve("CLARABEL")


def test_a_concave_mean_is_maximised():
    demand, order, target = Uncertain(DATA + 5), cp.Variable(8), cp.Parameter(value=5.0)
    weight = cp.Parameter(nonneg=True)

    def profit(demand):
        sold = 3 * cp.sum(cp.minimum(order, demand)) - cp.sum(order)
        return sold - weight * cp.square(order[0] + demand[1] - target)

    problem = cp.Problem(cp.Maximize(term := Expectation(profit(demand))))
    by_hand, result = cp.Problem(cp.Maximize(sum(map(profit, DATA + 5)) / 30)), None
    for weight.value, target.value in ((0.0, 5.0), (0.5, 5.0), (0.5, 12.0)):
        expected = by_hand.solve("CLARABEL", ignore_dpp=True)
        result = solve(problem, start=result)
        assert result.objective == pytest.approx(expected, rel=1e-4) == term.value
        assert result[term].value == pytest.approx(expected, rel=1e-4)
        assert reformulate(problem, method="cvar").solve("CLARABEL") == pytest.approx(expected)


def test_terms_inside_others():
    returns, x = Uncertain(DATA), cp.Variable(8)
    variance = Expectation(cp.square(returns @ x - Expectation(returns @ x)))
    result = solve(cp.Problem(cp.Minimize(variance), [cp.sum(x) == 1]))
    expected = 1 / np.linalg.inv(np.cov(DATA.T, ddof=0)).sum()
    assert result.objective == pytest.approx(expected, rel=1e-5)
    limit = cp.Variable()
    row = returns[0] + CVaR(returns[1], risk=0.1) <= limit
    chance = ChanceConstraint(row, risk=0.1, ball=ccopt.Wasserstein(0))
    expected = np.sort(DATA[:, 0])[-4] + np.sort(DATA[:, 1])[-3:].mean()
    assert solve(cp.Problem(cp.Minimize(limit), [chance])).objective == pytest.approx(expected)


def test_a_shared_ball_keeps_the_constraints_coordinates():
    first, second, limit = Uncertain(DATA[:, 0]), Uncertain(DATA[:, 1]), cp.Variable()
    ball = ccopt.Wasserstein(0.1, scale=[1, 3])
    chance = ChanceConstraint(first + second <= limit, risk=0.2, ball=ball)
    term = Expectation(second + limit, ball=chance)
    solve(cp.Problem(cp.Minimize(term), [chance]))
    assert term.value == pytest.approx(DATA[:, 1].mean() + 0.3 + limit.value)
    limit.value = 0.0
    assert term.value == pytest.approx(DATA[:, 1].mean() + 0.3)


def test_a_shared_radius_is_the_calibrated_one():
    samples = np.random.default_rng(1).normal(size=200)
    xi, limit = Uncertain(samples), cp.Variable()
    chance = ChanceConstraint(xi <= limit, risk=0.1)
    term = Expectation(2 * xi + limit, ball=chance)
    radius = solve(cp.Problem(cp.Minimize(term), [chance]))[chance].radius
    assert radius > 0 and term.value == pytest.approx(2 * (samples.mean() + radius) + limit.value)


def test_a_policy_with_a_quadratic_cost():
    errors, load, price = DATA[:, :6].reshape(30, 3, 2), np.array([9, 12, 10]), np.array([1, 1.2])
    wind = Uncertain(errors, bounds=(-4, 4))
    output = DecisionRule(wind, (3, 2), lags=range(2))
    cost = Expectation(cp.sum(output @ price) + cp.sum_squares(output) / 10)
    rows = [output >= 0, output <= 20, cp.abs(cp.diff(output)) <= 10]
    balance = cp.sum(output, axis=1) + cp.sum(wind, axis=1) == load
    limits = ChanceConstraint(rows, risk=0.1, ball=ccopt.Wasserstein(0.01))
    result = solve(cp.Problem(cp.Minimize(cost), [balance, limits]))
    # No limit binds, so each outcome is dispatched at equal marginal costs.
    best = (load - errors.sum(axis=2))[..., None] / 2 + [0.5, -0.5]
    assert result.objective == pytest.approx(
        (best @ price + (best**2).sum(2) / 10).sum() / 30, 1e-5
    )
    np.testing.assert_allclose(output.at(errors), best, atol=1e-2)


xi, x = Uncertain(DATA, name="wind"), cp.Variable(8, name="x")
safe = ChanceConstraint(xi @ x <= 1, risk=0.1, ball=BALL, name="safe")


def test_a_loss_without_uncertainty_is_itself():
    loss, term = cp.norm(x), CVaR(xi @ x, risk=0.1)
    assert CVaR(loss, risk=0.1) is loss and Expectation(3).value == 3
    assert CVaR(term, risk=0.5) is term and term.risk == 0.1


def minimised(cost, *constraints):
    return solve(cp.Problem(cp.Minimize(cost), [x >= 0, x <= 1, *constraints]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Expectation(xi), r"scalar.*cp\.sum"),
        (lambda: Expectation(xi @ x <= 1), "not the constraint"),
        (lambda: Expectation(xi @ x, ball=ccopt.Wasserstein()), '"auto"'),
        (lambda: Expectation(xi @ x, ball=0.1), "must be a Wasserstein"),
        (lambda: CVaR(xi @ x, risk=0), "risk=0"),
        (lambda: minimised(-CVaR(xi @ x, risk=0.1)), "CVaR is convex, so .* is not"),
        (lambda: minimised(0, Expectation(xi @ x, ball=BALL) >= 0), r"-Expectation\(-gain"),
        (lambda: minimised(0, Expectation(cp.abs(xi[0]) + x[0]) == 1), "is convex"),
        (lambda: minimised(Expectation(-cp.abs(xi @ x))), "is concave"),
        (lambda: minimised(CVaR(-cp.abs(xi @ x), risk=0.1)), "wrong sign"),
        (lambda: minimised(CVaR(xi @ x - cp.norm(x), risk=0.1)), "wrong side"),
        (lambda: minimised(Expectation(cp.exp(xi @ x))), "through exp"),
        (lambda: minimised(CVaR(cp.square(xi @ x), risk=0.1)), "only an Expectation"),
        (lambda: minimised(Expectation(cp.square(xi @ x), ball=BALL)), "only an Expectation"),
        (lambda: minimised(Expectation(cp.square(cp.pos(xi @ x)))), "can be squared"),
        (lambda: minimised(Expectation(cp.square(xi[0] + cp.norm(x)))), "wrong side"),
        (lambda: minimised(Expectation(cp.pos(cp.square(xi @ x) - 1))), "summand"),
        (lambda: minimised(Expectation(xi @ x, ball=safe)), "safe, which is not in the model"),
        (lambda: minimised(Expectation(Uncertain(DATA) @ x, ball=safe), safe), "holds xi"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(mistake, message):
    with pytest.raises(ccopt.InputError, match=message):
        mistake()


@pytest.mark.parametrize("solver", [None, "HIGHS", "SCIPY"])
def test_cvxpy_refuses_a_term(solver):
    scale = cp.Parameter(value=2.0, nonneg=True)
    for cost in (Expectation(xi @ x), scale * CVaR(xi @ x, risk=0.1)):
        with pytest.raises(ccopt.ModelError, match=r"ccopt\.cvxpy\.solve"):
            cp.Problem(cp.Minimize(cost), [x >= 0]).solve(solver=solver)


def test_a_level_in_place_of_a_risk():
    with pytest.warns(ccopt.CcoptWarning, match="risk=0.05") as caught:
        CVaR(xi @ x, risk=0.95)
    assert caught[0].filename == __file__
