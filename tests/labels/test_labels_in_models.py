"""Labels in both front ends: joint samples, new samples and operands."""

import operator

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pytest import approx

import ccopt
import ccopt.cvxpy as cv
import ccopt.pyomo as py
from ccopt import InputError, ModelError, SampleError, Wasserstein
from ccopt.data.samples import as_samples
from ccopt.frontend.samples import JointSamples

rng = np.random.default_rng(0)
HOURS = pd.date_range("2024", periods=60, freq="h")
TOWNS = ["bath", "leeds", "york"]
FRAME = pd.DataFrame(rng.normal([10, 20, 30], 3, (60, 3)), HOURS, TOWNS)
NEW = pd.DataFrame(rng.normal([13, 20, 30], 3, (60, 3)), HOURS, TOWNS)
W = pd.Series({"york": 3.0, "bath": 1.0, "leeds": 2.0})
A = pd.DataFrame([[3.0, 1, 2], [6, 4, 5]], ["east", "west"], W.index)
FRONTS = pytest.mark.parametrize("front", ["cvxpy", "pyomo"])


def build(front, rows, **samples):
    """A chance constraint on `rows(x, *uncertains)`, and a function that minimises x under it."""
    options = {"risk": 0.1, "ball": Wasserstein(0)}
    if front == "cvxpy":
        x = cp.Variable(value=0.0)
        uncertains = [cv.Uncertain(data, name=name) for name, data in samples.items()]
        chance = cv.ChanceConstraint(rows(x, *uncertains), **options)
        return chance, lambda: cv.solve(cp.Problem(cp.Minimize(x), [chance]), method="exact")
    m = pyo.ConcreteModel()
    m.x = pyo.Var(initialize=0)
    m.cost = pyo.Objective(expr=m.x)
    for name, data in samples.items():
        m.add_component(name, py.Uncertain(data))
    m.chance = py.ChanceConstraint(rows(m.x, *map(m.component, samples)), **options)
    return m.chance, lambda: py.solve(m, method="exact")


def difference(x, first, second):
    return [first - second <= x]


@FRONTS
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("index", [HOURS, [f"day {k}" for k in range(60)], range(60)])
def test_joint_samples_are_paired_by_label(front, seed, index):
    frame = FRAME.set_axis(index)
    first, second = (frame[TOWNS[k]].sample(frac=1, random_state=seed + k) for k in range(2))
    _, solve = build(front, difference, u=first, v=second)
    assert solve().objective == approx(np.sort(FRAME["bath"] - FRAME["leeds"])[-7], abs=1e-5)


@FRONTS
def test_joint_samples_that_cannot_be_paired(front):
    bath, leeds = FRAME["bath"], FRAME["leeds"]
    with pytest.raises(SampleError, match=r"samples of u and those of v.*by position"):
        build(front, difference, u=bath, v=leeds.shift(freq="h"))[1]()
    with pytest.raises(SampleError, match="w can only be paired by position"):
        build(front, lambda x, *u: [sum(u) <= x], u=bath, v=leeds[::-1], w=bath.to_numpy())[1]()
    _, solve = build(front, difference, u=bath, v=leeds.shift(freq="1000h"))
    assert solve().objective == approx(np.sort(bath - leeds)[-7], abs=1e-5)


@pytest.mark.parametrize("index", [HOURS, [f"day {k}" for k in range(60)]])
def test_an_observation_has_one_place_in_every_constraint(index):
    counts = pd.Series(np.arange(1.0, 61), index)
    mixed = [counts.sample(frac=1, random_state=seed) for seed in range(3)]
    a, b, c = (as_samples(part, part.to_numpy()) for part in mixed)
    beside_b = as_samples(mixed[1].to_numpy())
    joint = JointSamples()
    tables = [joint.of(parts) for parts in ([b, beside_b], [a], [a, b], [c, a], [beside_b])]
    first = tables[0].values[:, 0]
    assert all((first == table.values.T).all() for table in tables)
    assert all(table.masses == approx(first / first.sum()) for table in tables[:4])
    assert index is not HOURS or first.tolist() == counts.tolist()


@FRONTS
def test_new_samples_are_found_by_name(front):
    chance, solve = build(front, difference, u=FRAME["bath"], v=FRAME["leeds"])
    result = solve()
    failed = NEW["bath"] - NEW["leeds"] > result.objective
    bath, leeds = NEW["bath"], NEW["leeds"].sample(frac=1, random_state=0)
    assert 0 < failed.mean() < 1
    for new in (
        NEW[["york", "leeds", "bath"]].assign(note="text"),
        NEW[["leeds", "bath"]].set_axis(["v", "u"], axis=1),
        NEW[["bath", "leeds"]].set_axis(["p", "q"], axis=1),
        NEW[["bath", "leeds"]].to_numpy(),
        (bath, leeds),
        (leeds, bath),
        (bath.to_numpy(), NEW["leeds"]),
        {"v": leeds, "u": bath},
        {"leeds": leeds, "bath": bath},
    ):
        assert result[chance].validate(new).rate == approx(failed.mean())
    assert ccopt.validate(chance.event(), NEW[["leeds", "bath"]]).rate == approx(failed.mean())
    assert result[chance].validate((leeds, bath), by=failed[::-1]).by_group[True].rate == 1
    assert result[chance].validate((leeds, bath), weights=failed[::-1]).rate == 1
    for new in (NEW[["leeds", "york"]], (leeds, NEW["york"]), (leeds, bath.to_numpy())):
        with pytest.raises(SampleError, match="cannot be matched by label"):
            result[chance].validate(new)
    with pytest.raises(SampleError, match="both names"):
        result[chance].validate(NEW.assign(u=0))
    with pytest.raises(InputError, match="different orders"):
        result[chance].validate((leeds, bath), by=failed.to_numpy())


@FRONTS
def test_a_table_beside_a_series(front):
    rows = lambda x, u, v: [u["york"] - 2 * u["leeds"] + v <= x]  # noqa: E731
    chance, solve = build(front, rows, u=FRAME[["leeds", "york"]], v=FRAME["bath"])
    result = solve()
    want = (NEW["york"] - 2 * NEW["leeds"] + NEW["bath"] > result.objective).mean()
    assert result[chance].validate(NEW).rate == approx(want)
    with pytest.warns(ccopt.CcoptWarning):
        ccopt.recommend_radius(chance.event(), FRAME[::-1])


EYE, PLAIN = np.eye(3), [1.0, 2, 3]
BOTH = [
    (lambda xi: xi @ W <= 0, [PLAIN], [0]),
    (lambda xi: xi @ dict(W) <= 0, [PLAIN], [0]),
    (lambda xi: xi @ A.T <= 0, [PLAIN, [4, 5, 6]], [0, 0]),
    (lambda xi: operator.le(xi, W), EYE, PLAIN),
    (lambda xi: operator.ge(W, xi), EYE, PLAIN),
    (lambda xi: operator.le(W, xi), -EYE, [-1, -2, -3]),
    (lambda xi: operator.ge(dict(W), xi), EYE, PLAIN),
    (lambda xi: xi - W <= 0, EYE, PLAIN),
    (lambda xi: W - xi <= 0, -EYE, [-1, -2, -3]),
    (lambda xi: W + xi <= 0, EYE, [-1, -2, -3]),
    (lambda xi: xi + dict(W) <= 0, EYE, [-1, -2, -3]),
    (lambda xi: xi / W <= 0, EYE / PLAIN, [0, 0, 0]),
    (lambda xi: xi @ W.reset_index(drop=True) <= 0, [[3, 1, 2]], [0]),
    (lambda xi: xi @ W.set_axis(list("xyz")) <= 0, [[3, 1, 2]], [0]),
]
PYOMO = [
    (lambda xi: W @ xi <= 0, [PLAIN], [0]),
    (lambda xi: W.dot(xi) <= 0, [PLAIN], [0]),
    (lambda xi: (A @ xi)["west"] <= 0, [[4, 5, 6]], [0]),
    (lambda xi: xi @ A.T <= pd.Series({"west": 8, "east": 7}), [PLAIN, [4, 5, 6]], [7, 8]),
    (lambda xi: sum(W.mul(xi)) <= 0, [PLAIN], [0]),
    (lambda xi: sum(np.multiply(W, xi)) <= 0, [PLAIN], [0]),
    (lambda xi: sum(W * xi) <= 0, [PLAIN], [0]),
    (lambda xi: (xi * dict(W)).sum() <= 0, [PLAIN], [0]),
    (lambda xi: np.sum(A * xi, axis=1) <= 0, [PLAIN, [4, 5, 6]], [0, 0]),
    (lambda xi: (W * xi)["york"] <= 0, [[0, 0, 3]], [0]),
    (lambda xi: (np.array(PLAIN) * xi)[2] <= 0, [[0, 0, 3]], [0]),
    (lambda xi: (xi - W) @ W <= 0, [PLAIN], [14]),
    (lambda xi: W @ (xi - W) <= 0, [PLAIN], [14]),
    (lambda xi: W @ (np.full(3, 2) * xi) <= 0, [[2, 4, 6]], [0]),
    (lambda xi: operator.le(-xi, W), -EYE, PLAIN),
]


@pytest.mark.parametrize(
    ("front", "row", "coefficients", "limits"),
    [("cvxpy", *case) for case in BOTH] + [("pyomo", *case) for case in BOTH + PYOMO],
)
def test_operands(front, row, coefficients, limits):
    chance, _keep_alive = build(front, lambda x, xi: [row(xi)], xi=FRAME)
    event = chance.event()
    assert (event.A, event.b) == (approx(np.array(coefficients)), approx(limits, abs=1e-4))


@FRONTS
@pytest.mark.parametrize("name", ["matmul", "add", "sub", "le", "ge"])
def test_operands_that_overlap_in_part(front, name):
    apply, typo = getattr(operator, name), W.rename({"york": "York"})
    for row in (lambda x, xi: apply(xi, typo), lambda x, xi: apply(typo, xi)):
        with pytest.raises(InputError, match="by position"):
            build(front, row, xi=FRAME)


@FRONTS
def test_two_uncertains_meet_by_label(front):
    chance, _keep_alive = build(front, lambda x, u, v: [u - v <= x], u=FRAME, v=NEW[W.index])
    assert chance.event().A.tolist() == np.hstack([EYE, -EYE[:, [2, 0, 1]]]).tolist()


def test_pyomo_components_as_operands():
    m = pyo.ConcreteModel()
    m.xi, m.top = py.Uncertain(FRAME), pyo.Var(initialize=5)
    m.x = pyo.Var(W.index.tolist(), initialize=dict(W))
    m.A = pyo.Param(A.index.tolist(), W.index.tolist(), initialize=A.stack().to_dict())
    rows = [m.A @ m.xi <= 0, sum(m.x * m.xi) <= 0, m.x - m.xi >= 0, m.top - 2 * m.xi >= m.x]
    m.chance = py.ChanceConstraint([*rows, m.top >= m.xi - W], risk=0.1)
    event = m.chance.event()
    assert event.A.tolist() == np.vstack([PLAIN, [4, 5, 6], PLAIN, EYE, 2 * EYE, EYE]).tolist()
    assert event.b == approx([0, 0, 0, *PLAIN, 4, 3, 2, 6, 7, 8], abs=1e-4)
    m.short = pyo.Var(["york", "bath", "Leeds"])
    with pytest.raises(SampleError, match="'leeds' is only in the labels of xi"):
        m.xi @ m.short
    with pytest.raises(ModelError, match="pandas would take xi by position"):
        A.mul(m.xi)


def test_an_operand_lends_its_labels_to_an_array_of_samples():
    m = pyo.ConcreteModel()
    m.xi = py.Uncertain(FRAME.to_numpy())
    m.chance = py.ChanceConstraint([(m.xi - W) @ W[TOWNS] <= 0, (W * m.xi)["york"] <= 0], risk=0.1)
    assert m.chance.event().A.tolist() == [[3, 1, 2], [3, 0, 0]]


def test_pyomo_operands_with_two_indices():
    m = pyo.ConcreteModel()
    m.xi = py.Uncertain(rng.normal(size=(9, 2, 3)), index=[["west", "east"], TOWNS])
    m.x = pyo.Var(A.index.tolist(), W.index.tolist(), initialize=A.stack().to_dict())
    for k, operand in enumerate((A, A.T, A.stack(), m.x)):
        m.add_component(f"chance{k}", chance := py.ChanceConstraint(m.xi <= operand, risk=0.1))
        assert chance.event().b == approx([4, 5, 6, 1, 2, 3], abs=1e-4)


@FRONTS
@pytest.mark.filterwarnings(r"ignore:\s*This use of")
def test_polars_and_xarray_in_models(front):
    pl, xr = pytest.importorskip("polars"), pytest.importorskip("xarray")
    table = pl.DataFrame({"time": HOURS.to_numpy(), **{k: FRAME[k].to_numpy() for k in TOWNS}})
    array, weights = xr.DataArray(FRAME, dims=("time", "town")).T, xr.DataArray(W, dims="town")
    for data in (table, array):
        chance, solve = build(front, lambda x, xi: [xi @ weights <= x], xi=data)
        result = solve()
        assert result.objective == approx(np.sort(FRAME @ W)[-7], abs=1e-4)
        for new in (table.select("york", "time", "bath", "leeds"), array[::-1]):
            assert result[chance].validate(new).rate == approx(0.1)
    for name in ("sub", "mul", "matmul", "ge"):  # xarray unwraps its operand, labels and all.
        with pytest.raises((ValueError, TypeError)):
            build(front, lambda x, xi, name=name: getattr(operator, name)(weights, xi), xi=FRAME)


@FRONTS
def test_a_data_array_of_three_dimensions(front):
    xr = pytest.importorskip("xarray")
    coordinates = {"side": ["west", "east"], "sample": range(60), "town": TOWNS}
    array = xr.DataArray(rng.normal(size=(2, 60, 3)), coordinates, list(coordinates))
    chance, solve = build(front, lambda x, xi: [xi - A / 4 <= x], xi=array)
    result = solve()
    excess = (array - xr.DataArray(A / 4, dims=("side", "town"))).max(["side", "town"])
    assert result.objective == approx(np.sort(excess)[-7], abs=1e-5)
    turned = array.transpose("town", "side", "sample")[::-1, ::-1]
    assert result[chance].validate(turned).failures == 6
    assert result[chance].validate(turned + 0.5).failures == (excess + 0.5 > result.objective).sum()


def test_samples_cannot_be_assigned():
    m = pyo.ConcreteModel()
    m.one, m.many = py.Uncertain(FRAME["york"]), py.Uncertain(FRAME)
    for uncertain in (m.one, m.many, cv.Uncertain(FRAME)):
        for name, value in (("value", np.ones(3)), ("samples", NEW)):
            with pytest.raises(ModelError, match=r"\.update\(samples\)"):
                setattr(uncertain, name, value)
    for name in ("one", "many"):
        with pytest.raises(ModelError, match="is uncertain"):
            setattr(m, name, NEW)


def test_transportation():
    from ccopt.models.transportation import build_transportation

    cost, capacity = A.iloc[::-1], pd.Series({"east": 40.0, "west": 90.0})
    options = {"risk": 0.1, "ball": Wasserstein(0.01)}
    plain = build_transportation(A[TOWNS].to_numpy(), [40, 90], FRAME.to_numpy(), **options)
    cv.solve(plain.problem, method="cvar")
    for model in (
        build_transportation(cost, capacity, FRAME, **options),
        build_transportation(A, capacity.reset_index(drop=True), FRAME, **options),
    ):
        assert cv.solve(model.problem, method="cvar").objective == approx(plain.problem.value)
        assert (list(model.plan().index), list(model.plan())) == (["east", "west"], TOWNS)


def test_classifier():
    pytest.importorskip("sklearn")
    from ccopt.models.classifier import RobustClassifier

    y = FRAME["bath"] > 10
    mixed = y.sample(frac=1, random_state=0)
    want = RobustClassifier(0.01, method="cvar", tolerance=0.1).fit(FRAME, y.to_numpy())
    got = RobustClassifier(0.01, method="cvar", tolerance=0.1).fit(FRAME, mixed)
    assert got.coef_ == approx(want.coef_)
    assert got.score(FRAME[W.index], mixed) == want.score(FRAME, y.to_numpy()) > 0.8
    with pytest.raises(SampleError, match="by position"):
        got.fit(FRAME, y.shift(freq="h"))
