"""Many tails' shortfalls at once, each held against the radius that its shifted tail tolerates."""

import numpy as np
import pytest

from ccopt.geometry.tail import nearest_tail, shortfalls


@pytest.mark.parametrize("p", [1, 1.5, 2, 40, np.inf])
def test_each_shortfall_is_the_least_shift_that_keeps_the_risk(p):
    random = np.random.default_rng(0)
    weights, radii = random.dirichlet(np.ones(60)), np.array([0.0, 1e-4, 0.01, 0.3, 50.0])
    distances = random.normal(size=(len(radii), 60))
    tails = [nearest_tail(row, weights, 0.2) for row in distances]
    assert len({len(tail.masses) for tail in tails}) > 1
    for row, radius, shift in zip(distances, radii, shortfalls(tails, radii, p), strict=True):
        below, above = (nearest_tail(row + shift + step, weights, 0.2) for step in (-1e-9, 1e-9))
        assert below.tolerated_radius(p) < radius <= above.tolerated_radius(p)
