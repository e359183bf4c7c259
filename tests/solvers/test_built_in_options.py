"""The user's options, on the built-in solvers."""

import math

import pytest
from solvers.hosts import LINEAR

from ccopt.solvers.highs import WarmHighs
from ccopt.solvers.interface import Ending, Request
from ccopt.solvers.working_model import WorkingModel


@pytest.mark.parametrize(
    ("own", "asked", "ending"),
    [(0.0, math.inf, Ending.STOPPED), (60.0, 0.0, Ending.STOPPED), (60.0, 60.0, Ending.OPTIMAL)],
)
def test_the_shorter_time_limit_holds(own, asked, ending):
    solution = WarmHighs({"time_limit": own}).solve(WorkingModel(LINEAR), Request(asked, 0.0))
    assert solution.ending is ending
