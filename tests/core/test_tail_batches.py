"""Many tails' shortfalls at once, each held against the radius that its shifted tail tolerates."""

import numpy as np
import pytest

from ccopt.geometry.tail import Tails, nearest_tail


@pytest.mark.parametrize("p", [1, 1.5, 2, 40, np.inf])
@pytest.mark.parametrize("is_even", [False, True])
def test_each_shortfall_is_the_least_shift_that_keeps_the_risk(p, is_even):
    random = np.random.default_rng(0)
    weights, radii = random.dirichlet(np.ones(60)), np.array([0.0, 1e-4, 0.01, 0.3, 50.0])
    weights, distances = None if is_even else weights, random.normal(size=(len(radii), 60))
    tails = [nearest_tail(row, weights, 0.2) for row in distances]
    assert is_even or len({len(tail.masses) for tail in tails}) > 1
    shifts = Tails.nearest(distances, weights, 0.2).shortfalls(radii, p)
    assert Tails.of(tails).shortfalls(radii, p) == pytest.approx(shifts)
    for row, radius, shift in zip(distances, radii, shifts, strict=True):
        below, above = (nearest_tail(row + shift + step, weights, 0.2) for step in (-1e-9, 1e-9))
        assert below.tolerated_radius(p) < radius <= above.tolerated_radius(p)
