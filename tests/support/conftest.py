import pytest
from oracle.native import FRONT_ENDS


@pytest.fixture(params=FRONT_ENDS)
def build(request):
    """Builds a described model natively."""
    return FRONT_ENDS[request.param]
