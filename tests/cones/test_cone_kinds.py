"""Each kind's tangents, duals and scalings, against points drawn from its definition."""

import numpy as np
import pytest
from scipy.sparse import csr_array, eye_array

from ccopt.program.cone_kinds import Exponential, Power, SecondOrder, Semidefinite
from ccopt.program.cones import KINDS, Cones, curved_cones
from ccopt.program.host import Host, with_second_order_cone

COUNT = 200
SIZES = {SecondOrder: 4, Semidefinite: 6, Exponential: 3, Power: 3}
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def cones_of(kinds):
    sizes = np.array([SIZES[kind] for kind in kinds])
    rows = eye_array(sizes.sum(), format="csr"), np.zeros(sizes.sum())
    return Cones(*rows, sizes, np.array(list(map(KINDS.index, kinds))), np.full(len(kinds), 0.3))


def edge_point(kind, rng):
    a, b = np.exp(rng.normal(size=2))
    if kind is Exponential:
        return np.array([x := a * rng.normal(), a, a * np.exp(x / a)])
    if kind is Power:
        return np.array([a, b, rng.choice([-1, 1]) * a**0.3 * b**0.7])
    if kind is SecondOrder:
        return np.r_[np.linalg.norm(tail := rng.normal(size=3)), tail]
    root = rng.normal(size=(3, 2))
    return Semidefinite.packing(3) @ (root @ root.T).ravel()


def edge_points(kinds, seed):
    rng = np.random.default_rng(seed)
    return np.concatenate([edge_point(kind, rng) for kind in kinds])


@each_kind
def test_every_tangent_and_dual_holds_on_the_cone(kind):
    cones = cones_of([kind] * COUNT)
    (group,), wild = cones.groups, np.random.default_rng(0).normal(size=len(cones.offset))
    normals = [group.dual_tangents(wild)]
    for curved in curved_cones(cones):
        normals += [curved.first_tangents(), curved.tangents(wild)[1]]
    duals = cones.into_dual(wild)
    for seed in range(5):
        points = edge_points([kind] * COUNT, seed)
        assert min((part @ points).min() for part in normals) > -1e-10
        assert np.add.reduceat(duals * points, cones.starts).min() > -1e-10
    np.testing.assert_allclose(cones.into_dual(duals), duals, atol=1e-9)


@each_kind
def test_sides_tell_inside_from_outside(kind):
    cones, points = cones_of([kind] * COUNT), edge_points([kind] * COUNT, 0)
    np.testing.assert_allclose(*cones.sides(points), atol=1e-10)
    inward = np.zeros(len(points))
    rows = {Exponential: [2], Semidefinite: [0, 2, 5]}.get(kind, [0])
    inward[cones.starts[:, None] + rows] = 1e-3
    assert (np.subtract(*cones.sides(points + inward)) > 0).all()
    assert (np.subtract(*cones.sides(points - inward)) < 0).all()


def test_scaling_keeps_the_edge_of_every_cone():
    kinds = [Power, SecondOrder, Exponential, Semidefinite] * 10
    cones, points = cones_of(kinds), edge_points(kinds, 0)
    columns = 2.0 ** np.random.default_rng(1).integers(-6, 6, len(points))
    balanced, mapping = cones.balanced(columns)
    np.testing.assert_allclose(balanced.matrix @ (points / columns), mapping @ points, atol=1e-9)
    np.testing.assert_allclose(*balanced.sides(points / columns), rtol=1e-8, atol=1e-8)


def test_a_second_order_cone_goes_after_the_others():
    ends, none = np.full(3, np.inf), np.zeros(0)
    columns = np.zeros(3), -ends, ends, np.zeros(3, dtype=bool)
    host = Host(*columns, csr_array((0, 3)), none, none, cones=cones_of([Exponential]))
    cones = with_second_order_cone(host, eye_array(3, format="csr"), np.array([6.0, 2, 0])).cones
    allowed, used = cones.sides(np.array([0.0, 1, 4]))
    assert allowed[0] > used[0]
    assert (allowed[1], used[1]) == (6, 5)
