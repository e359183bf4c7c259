"""Bounds for joint rows that share levels, against the definition and against brute force."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from oracle import ambiguous
from oracle.certificate import chance_holds, distances
from oracle.native import CvxpyModel
from oracle.search import search

from benchmarks.instances import wind_instance
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.cvxpy.lowering import Lowering
from ccopt.geometry.limit_bounds import DistanceBounds, Segments
from ccopt.methods.exact.level_search import LevelSearch
from ccopt.methods.method import Method
from ccopt.methods.refine.search import Refinement
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.models.dispatch import Dispatch

pytestmark = pytest.mark.filterwarnings("ignore:risk=0.7")
SEEDS = 40
LIMIT = np.array([0, 1.0])


def _model(seed):
    return replace(ambiguous.reserves(np.random.default_rng(seed)).model, quadratic=None)


def _program(model):
    return Lowering(CvxpyModel(model).model).program()


def _segment(seed, width):
    """A row on a segment, beside a fixed one. The oracle's decisions are the place on it, and b."""
    rng, model = np.random.default_rng(seed), _model(seed)
    (chance,), ball = model.chances, _program(model).chances[0].ball
    fixed, start, change = rng.normal(size=(3, chance.samples.shape[1]))
    limit = np.quantile(chance.samples @ fixed, 1 - chance.risk / 3) + 3 * chance.radius + 0.01
    a1 = np.zeros((2, len(start), 2))
    a1[1, :, 0] = width * change
    rows = {"a0": np.array([fixed, start]), "a1": a1, "b0": np.array([limit, 0])}
    chance = replace(chance, **rows, b1=np.array([[0, 0], [0, 1.0]]))
    caps = DistanceBounds.nearest(
        ball, distances(chance.with_rows([0]), np.zeros((1, 2)))[0], chance.risk
    )
    ends = np.array([[start], [start + width * change]])
    places = np.linspace(0, 1, 9)
    floors = Segments(ball, chance.risk, ends).lower_bounds(caps)[:, 0]
    return chance, np.column_stack([places, np.interp(places, [0, 1], floors)])


@pytest.mark.parametrize("width", [0, 0.3, 3])
def test_no_limit_below_a_floor_is_feasible(width):
    proved = 0
    for seed in range(SEEDS):
        chance, points = _segment(seed, width)
        if np.isfinite(points).all():
            assert not chance_holds(chance, points - 1e-7 * LIMIT).any(), seed
            proved += 1
    assert proved > 0.6 * SEEDS


def test_floors_of_a_short_segment_are_nearly_feasible():
    segments = [_segment(seed, 0.01) for seed in range(SEEDS)]
    outcomes = [
        chance_holds(chance, points + 0.05 * LIMIT).all()
        for chance, points in segments
        if chance_holds(chance, np.array([[0, 1e3]]))[0]
    ]
    assert np.mean(outcomes) > 0.9


def _bound(model):
    """With no decision to prune by, a false bound cannot hide behind one."""

    def bound_alone(incumbent):
        refinement = Refinement(incumbent)
        refinement.round = lambda x: None
        LevelSearch(refinement).run()

    outcome = run(_program(model), Settings(Method("levels", bound_alone)))
    return np.inf if outcome.status == "infeasible" else outcome.bound


@pytest.mark.parametrize("seed", range(8))
def test_bound_is_below_brute_force(seed):
    model = _model(seed)
    found = search(model)
    best = np.inf if found is None else model.objective(found)
    assert _bound(model) <= best + 1e-6


def _reserves(**options):
    """Three units share the total error, and a cable carries one farm's."""
    errors = np.random.default_rng(0).normal(0, [10, 20], (200, 2))
    wind = Uncertain(errors.clip(*options.get("bounds", (None, np.inf))), **options)
    share, reserve = cp.Variable(3, nonneg=True), cp.Variable(3, bounds=[0, 25])
    cable = cp.Variable()
    rows = [cp.abs(share * cp.sum(wind)) <= reserve, wind[1] <= cable]
    secure = ChanceConstraint(rows, risk=0.1, ball=Wasserstein(0.05))
    cost = np.array([4, 5, 9]) @ reserve + cable
    return cp.Problem(cp.Minimize(cost), [cp.sum(share) == 1, secure])


@pytest.mark.parametrize("options", [{}, {"bounds": (-35, 35)}])
def test_reserves_are_nearly_proved_by_default_and_proved_by_exact(options):
    assert solve(_reserves(**options)).gap < 0.1
    assert solve(_reserves(**options), method="exact", gap=1e-3).status == "optimal"


def test_dispatch_is_proved_to_a_small_share_of_the_cost_of_uncertainty():
    instance = wind_instance(39, 200)
    certain = Dispatch(instance.grid, instance.farms, curtailment="none").solve().result.objective
    result = solve(instance.dispatch().problem, method="exact", gap=3e-4)
    assert result.objective - result.bound < 0.02 * (result.objective - certain)
