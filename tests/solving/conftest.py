import pytest
from oracle.native import FRONT_ENDS
from solving.sketch import SKETCHES


@pytest.fixture(params=["cvxpy", "pyomo"])
def front_end(request):
    return request.param


@pytest.fixture
def build(front_end):
    """Builds a described model natively."""
    return FRONT_ENDS[front_end]


@pytest.fixture
def sketch(front_end):
    """An empty native model, for what a description cannot say."""
    return SKETCHES[front_end]()
