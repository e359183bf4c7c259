"""A slice of the campaign. To replay: `python -m benchmarks.campaign --family F --seed N`."""

import pytest
from oracle.campaign import FAMILIES, TURNS, examine

# Quadratic costs with integers, a single sample at the origin, and samples far from it.
HARD_SEEDS = [74, 83, 234, 244, 305, 367, 1847, 1894]
SEEDS = {family: range(6) for family in FAMILIES} | {
    "awkward": [*range(45), *HARD_SEEDS],
    "terms": range(50),
    "affine": range(30),
}
FAMILIES_RUN = ["awkward", "affine"]


@pytest.mark.parametrize(
    ("family", "seed"), [(family, seed) for family in FAMILIES_RUN for seed in SEEDS[family]]
)
def test_no_claim_is_false(family, seed):
    assert examine(seed, family).faults == []


def test_seeds_reach_every_family():
    assert set(TURNS) == set(FAMILIES)
