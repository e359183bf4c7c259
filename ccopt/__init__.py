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
from ccopt.geometry.events import ClassifierEvent, DistanceEvent, LinearEvent
from ccopt.methods.outcome import Status
from ccopt.postsolve.advice import RadiusAdvice, recommend_radius
from ccopt.postsolve.boundary import Boundary, Regime, estimate_boundary
from ccopt.postsolve.curve import Curve, tolerated_radius, worst_case_curve
from ccopt.postsolve.expansion import Expansion, LeadingTerm, expand
from ccopt.postsolve.nominal import NominalWorstCase, gaussian_worst_case, nominal_worst_case
from ccopt.postsolve.validation import FailureRate, Validation, validate
from ccopt.postsolve.worst_case import Distribution, WorstCase, worst_case
from ccopt.reports.fixed import event_report
from ccopt.results.result import Result
from ccopt.results.tracker import RadiusTracker

__all__ = [
    "Boundary",
    "CcoptError",
    "CcoptWarning",
    "ClassifierEvent",
    "Curve",
    "DistanceEvent",
    "Distribution",
    "Expansion",
    "FailureRate",
    "InputError",
    "LeadingTerm",
    "LinearEvent",
    "ModelError",
    "NominalWorstCase",
    "RadiusAdvice",
    "RadiusTracker",
    "Regime",
    "Result",
    "SampleError",
    "SolverError",
    "Status",
    "Validation",
    "Wasserstein",
    "WorstCase",
    "estimate_boundary",
    "event_report",
    "expand",
    "gaussian_worst_case",
    "nominal_worst_case",
    "recommend_radius",
    "tolerated_radius",
    "validate",
    "worst_case",
    "worst_case_curve",
]
