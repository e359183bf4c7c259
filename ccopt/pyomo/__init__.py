"""Chance constraints in Pyomo models.

Importing this registers the transformation "ccopt.reformulate" and the `@model.ChanceConstraint`
decorator.
"""

from ccopt.pyomo.constraint import ChanceConstraint
from ccopt.pyomo.reformulation import reformulate
from ccopt.pyomo.solving import solve
from ccopt.pyomo.uncertain import Uncertain

__all__ = ["ChanceConstraint", "Uncertain", "reformulate", "solve"]
