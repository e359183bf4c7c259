"""Sums with too many pieces to multiply out: Σ|ξ_j − x|, over eight coordinates."""

from dataclasses import replace
from math import inf, sqrt

import numpy as np
import pytest
from oracle.description import Chance, Measure, Model
from oracle.support import Support

SIZE = 8
LEVELS = np.array([-1.0, 0, 0, 3])  # Each sample has one of these in every coordinate.


def distance_to(x, *, risk=1.0, radius=0.5, **fields):
    """With x held, or free if None."""
    signs = np.repeat([1.0, -1], SIZE)[:, None]
    loss = Chance(
        samples=np.outer(LEVELS, np.ones(SIZE)),
        a0=signs * np.vstack([np.eye(SIZE)] * 2),
        a1=np.zeros((2 * SIZE, SIZE, 1)),
        b0=np.zeros(2 * SIZE),
        b1=signs,
        risk=risk,
        radius=radius,
        maxima=tuple((j, SIZE + j) for j in range(SIZE)),
        spelling="abs",
        **fields,
    )
    lower, upper = np.array([[-5.0], [5]] if x is None else [[x], [x]])
    return Model(np.zeros(1), lower, upper, (), measures=(Measure(loss),))


def box(lower, upper):
    return Support(np.full(SIZE, lower), np.full(SIZE, upper))


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        ({"radius": 0}, 8),
        ({"radius": 0, "risk": 0.5}, 16),  # The mean of 24 and 8.
        ({"norm": 1}, 8 + 0.5),  # The slope is the dual norm of a vector of ones.
        ({"norm": 2}, 8 + 0.5 * sqrt(8)),
        ({"norm": inf}, 8 + 0.5 * 8),
        ({"norm": 1, "risk": 0.5}, 16 + 0.5 / 0.5),
        ({"norm": 1, "radius": 100, "support": box(-1.0, 3.0)}, 24),  # All at the far corner.
        # The zeros gain 12 at a slope of 1. From −1 to 3 then gains 2 for every 4.
        ({"norm": 1, "radius": 14, "support": box(-1.0, 3.0)}, 8 + 12 + 1),
    ],
)
def test_the_value_is_exact(build, fields, value):
    built = build(distance_to(0.0, **fields))
    result = built.solve()
    term = result[built.measures[0]]
    assert (result.status, term.exact) == ("optimal", True)
    assert [result.objective, term.value, built.measures[0].value] == pytest.approx([value] * 3)


def test_the_best_centre_is_the_median_and_in_a_vast_ball_the_middle(build):
    built = build(distance_to(None, norm=1))
    assert built.solve().objective == pytest.approx(8.5)
    assert built.decision() == pytest.approx([0], abs=1e-6)
    built = build(distance_to(None, norm=1, radius=100, support=box(-1.0, 3.0)))
    assert built.solve().objective == pytest.approx(16)
    assert built.decision() == pytest.approx([1])


@pytest.mark.parametrize(
    ("fields", "worst"),
    [
        ({"p": 2, "norm": 1}, 8.5),
        ({"p": inf, "norm": 2}, 8 + 0.5 * sqrt(8)),
        ({"norm": inf, "radius": 100, "support": box(-1.0, 3.0)}, 24),
    ],
)
def test_otherwise_a_safe_bound_stands_for_it_and_the_result_says_so(build, fields, worst):
    built = build(distance_to(0.0, **fields))
    result = built.solve()
    term = result[built.measures[0]]
    assert term.value >= worst - 1e-6
    assert term.value == pytest.approx(worst) if term.exact else "upper bound" in result.message


def test_a_limit_on_the_sum_holds_in_the_plain_model_too(build):
    """Between 0 and 3, the mean is 8 + 4x."""
    model = distance_to(None, norm=1)
    model = replace(model, cost=-np.ones(1), measures=(replace(model.measures[0], limit=12.5),))
    built = build(model)
    assert built.solve().objective == pytest.approx(-1)
    assert built.solve_plain(built.reformulate("cvar")) == pytest.approx(-1)
