"""A slice of the campaign. To replay: `python -m benchmarks.campaign --family F --seed N`."""

import numpy as np
import pytest
from oracle.campaign import FAMILIES, TURNS, examine
from oracle.refusals import ATTEMPTS, judge_refusal

# Quadratic costs with integers, a single sample at the origin, and samples far from it.
HARD_SEEDS = [74, 83, 234, 244, 305, 367, 1847, 1894, 3256]
SEEDS = {family: range(6) for family in FAMILIES if family != "refusals"} | {
    "awkward": [*range(20), *HARD_SEEDS],
    "terms": range(50),
    "affine": range(30),
    "labels": range(12),
    "cones": [*range(4), 14, 48],  # CVXPY derives wrong bounds for the last two.
    "bands": [13],  # Decisions of very different sizes.
    "crowded": [58],  # A sample that is partly in the tail.
    "support": [4104],  # A far face that matters to one of two rows.
    "limits": [*range(3), 1129, 3282],  # The last two have a coordinate that cannot move.
    "reserves": range(3),
    "least": range(3),
    "rules": [*range(4), 4099],  # Rows without spread, at radius 0.
    "never": [*range(6), 3767],  # A cut that asks too much would give a false bound.
    "measures": [*range(6), 7474],  # Bounds that cross by rounding.
    "large": range(3),
}


@pytest.mark.parametrize(
    ("family", "seed"),
    [(family, seed) for family in SEEDS for seed in SEEDS[family]],
)
def test_no_claim_is_false(family, seed):
    assert examine(seed, family).faults == []


@pytest.mark.parametrize("number", range(len(ATTEMPTS)))
def test_what_cannot_be_taken_is_refused_by_name(number):
    assert judge_refusal(number, np.random.default_rng(0).uniform(1, 2, (20, 3))) == []


@pytest.mark.parametrize("seed", [706, 870, 1708])
def test_awkward_model_is_solved_by_every_method(seed):
    assert examine(seed, "awkward").findings == []


def test_seeds_reach_every_family():
    assert set(TURNS) == set(FAMILIES)
