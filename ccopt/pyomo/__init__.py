"""Chance constraints in Pyomo models.

Importing this registers the transformation "ccopt.reformulate" and the `@model.ChanceConstraint`
decorator.
"""

from ccopt.pyomo.calibration import calibrate
from ccopt.pyomo.constraint import ChanceConstraint
from ccopt.pyomo.functions import maximum, minimum
from ccopt.pyomo.measures import CVaR, Expectation
from ccopt.pyomo.policies import DecisionRule
from ccopt.pyomo.reformulation import reformulate
from ccopt.pyomo.solving import least_risk, solve
from ccopt.pyomo.uncertain import Uncertain

__all__ = [
    "CVaR",
    "ChanceConstraint",
    "DecisionRule",
    "Expectation",
    "Uncertain",
    "calibrate",
    "least_risk",
    "maximum",
    "minimum",
    "reformulate",
    "solve",
]
