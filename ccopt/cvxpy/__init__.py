"""Chance constraints in CVXPY models."""

from ccopt.cvxpy.constraint import ChanceConstraint
from ccopt.cvxpy.reformulation import reformulate
from ccopt.cvxpy.rules import DecisionRule
from ccopt.cvxpy.solving import least_risk, solve
from ccopt.cvxpy.terms import CVaR, Expectation
from ccopt.cvxpy.uncertain import Uncertain

__all__ = [
    "CVaR",
    "ChanceConstraint",
    "DecisionRule",
    "Expectation",
    "Uncertain",
    "least_risk",
    "reformulate",
    "solve",
]
