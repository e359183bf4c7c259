"""Chance-constrained optimization under Wasserstein ambiguity.

Model with `ccopt.cvxpy` or `ccopt.pyomo`. The names here load neither modelling library.
"""

from ccopt.data.ball import Wasserstein
from ccopt.data.errors import (
    CcoptError,
    CcoptWarning,
    InputError,
    ModelError,
    SampleError,
    SolverError,
)
from ccopt.data.events import LinearEvent

__all__ = [
    "CcoptError",
    "CcoptWarning",
    "InputError",
    "LinearEvent",
    "ModelError",
    "SampleError",
    "SolverError",
    "Wasserstein",
]
