"""Chance constraints in CVXPY models."""

from ccopt.cvxpy.constraint import ChanceConstraint
from ccopt.cvxpy.reformulation import reformulate
from ccopt.cvxpy.solving import solve
from ccopt.cvxpy.uncertain import Uncertain

__all__ = ["ChanceConstraint", "Uncertain", "reformulate", "solve"]
