"""Ship from factories to centres before their demand is known.

The problem is that of Chen, Kuhn and Wiesemann, "Data-Driven Chance Constrained Programs over
Wasserstein Balls".
"""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from ccopt import InputError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain
from ccopt.data.labels import aligned


@dataclass(frozen=True)
class Transportation:
    """The model. Pass `problem` to `ccopt.cvxpy.solve`, then read `plan()`."""

    problem: cp.Problem
    shipments: cp.Variable
    served: ChanceConstraint
    factories: pd.Index
    centres: pd.Index

    def plan(self) -> pd.DataFrame:
        """What each factory (row) ships to each centre (column)."""
        if self.shipments.value is None:
            raise InputError("The model has no decision yet. Call solve(model.problem).")
        return pd.DataFrame(self.shipments.value, index=self.factories, columns=self.centres)


def build_transportation(
    cost: Any, capacity: Any, demand: Any, *, risk: float, ball: Wasserstein | None = None
) -> Transportation:
    """Minimise the shipping cost while all centres are served with probability `1 - risk`.

    Labelled inputs are matched by label, and plain arrays by position.

    Args:
        cost: Per unit shipped, with a row per factory and a column per centre.
        capacity: One number per factory.
        demand: One row per observation and one column per centre.
        risk: The probability that any centre falls short.
        ball: By default `Wasserstein()`, whose radius is calibrated.
    """
    xi = Uncertain(demand)
    centres = xi.samples.sources[0].columns
    capacity = aligned(capacity, None, ("capacity", "cost"))
    factories = capacity.index if isinstance(capacity, pd.Series) else None
    cost = aligned(cost, factories, ("The factories of capacity", "those of cost"), required=True)
    cost = aligned(cost, centres, ("The centres of demand", "those of cost"), axis=1, required=True)
    expected = (np.size(capacity), xi.size)
    if np.shape(cost) != expected:
        raise InputError(
            f"cost has shape {np.shape(cost)}, but capacity has {expected[0]} factories and "
            f"demand has {expected[1]} centres. Give a row per factory and a column per centre."
        )
    table = pd.DataFrame(cost)
    shipments = cp.Variable(expected, nonneg=True, name="shipments")
    served = ChanceConstraint(
        [xi <= cp.sum(shipments, axis=0)], risk=risk, ball=ball or Wasserstein(), name="served"
    )
    problem = cp.Problem(
        cp.Minimize(cp.sum(cp.multiply(_numbers(cost, "cost"), shipments))),
        [cp.sum(shipments, axis=1) <= _numbers(capacity, "capacity").ravel(), served],
    )
    names = _names(factories, table.index), _names(centres, table.columns)
    return Transportation(problem, shipments, served, *names)


def _names(labels: Any, otherwise: pd.Index) -> pd.Index:
    """The labels, unless there are none or they are just 0, 1, 2 and so on."""
    is_named = labels is not None and list(labels) != list(range(len(labels)))
    return pd.Index(labels) if is_named else otherwise


def _numbers(values: Any, name: str) -> np.ndarray:
    numbers = np.asarray(pd.to_numeric(np.ravel(values), errors="coerce"), dtype=float)
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} has an entry that is not a finite number. Fill in every entry.")
    return numbers.reshape(np.shape(values))
