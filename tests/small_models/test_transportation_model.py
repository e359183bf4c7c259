import numpy as np
import pandas as pd
import pytest
from pytest import approx

from benchmarks.workloads.common import optimum, search_mip
from benchmarks.workloads.transportation import TransportationWorkload
from ccopt import CcoptError, Wasserstein
from ccopt.cvxpy import solve
from ccopt.models.transportation import build_transportation

COST = pd.DataFrame([[1, 5], [4, 2]], index=["mill", "port"], columns=["north", "south"])
CAPACITY = pd.Series({"port": 20, "mill": 4})
DEMAND = pd.DataFrame({"south": [3, 3, 3, 3, 6], "north": [5, 5, 5, 7, 5]})


def test_labels_are_matched_in_any_order():
    # Two more for the north would cost 8, and three more for the south 6: the north's peak goes.
    model = build_transportation(COST, CAPACITY, DEMAND, risk=0.2, ball=Wasserstein(radius=0))
    assert solve(model.problem, method="exact").objective == approx(4 * 1 + 1 * 4 + 6 * 2)
    assert model.plan().loc[COST.index, COST.columns].to_numpy() == approx(
        np.array([[4, 0], [1, 6]])
    )


def test_one_centre_with_plain_lists():
    model = build_transportation([[2]], [20], range(1, 11), risk=0.2, ball=Wasserstein(0.05))
    assert solve(model.problem).objective == approx(2 * 9.5)


def test_methods_match_the_models_written_by_hand():
    workload = TransportationWorkload.of(4, 50, seed=0, radius=0.002)
    by_hand = {
        "cvar": optimum(workload.cvar_by_hand(), "HiGHS"),
        "bonferroni": optimum(workload.bonferroni_by_hand(), "HiGHS"),
        "exact": search_mip(workload.mip_by_hand(), gap=1e-6, limit=60).objective,
    }
    assert by_hand["exact"] < by_hand["cvar"] - 1e-3
    for method, value in by_hand.items():
        assert solve(workload.in_cvxpy(), method=method, gap=1e-6).objective == approx(value, 1e-5)


@pytest.mark.parametrize(
    ("cost", "capacity", "cause"),
    [
        (COST.rename(columns={"north": "North"}), CAPACITY, "North"),
        (COST, CAPACITY.rename({"port": "dock"}), "dock"),
        (np.ones((2, 3)), CAPACITY, r"\(2, 3\)"),
        (COST.replace(5, np.nan), CAPACITY, "cost"),
        (COST, CAPACITY.replace(4, np.nan), "capacity"),
    ],
)
def test_transportation_mistakes_are_named(cost, capacity, cause):
    with pytest.raises(CcoptError, match=cause):
        build_transportation(cost, capacity, DEMAND, risk=0.2)
