"""Models whose answers can be derived by hand."""

from dataclasses import replace
from math import inf, sqrt

import numpy as np
from oracle.description import Chance, Model, Row

METHODS = ["cvar", "bonferroni", "refine", "exact"]
ONE_TO_TEN = np.arange(1.0, 11)

# p, radius, the exact optimum, the optimum under CVaR
TOY_ANSWERS = [
    (1, 0, 8, 9.5),
    (1, 0.05, 9.5, 9.75),
    (1, 0.5, 12, 12),
    (2, 0.1, 9 + sqrt(0.1), 9.5 + 0.1 / sqrt(0.2)),
    (inf, 0.5, 8.5, 10),
]


def toy(samples=ONE_TO_TEN, *, risk=0.2, radius=0.05, upper=inf, **ball):
    """Minimise x such that ξ ≤ x."""
    chance = Chance(
        samples=np.asarray(samples, dtype=float)[:, None],
        a0=np.ones((1, 1)),
        a1=np.zeros((1, 1, 1)),
        b0=np.zeros(1),
        b1=np.ones((1, 1)),
        risk=risk,
        radius=radius,
        **ball,
    )
    return Model(np.ones(1), np.array([-inf]), np.array([upper]), (chance,))


def toy_with_empty_row(**options):
    """The toy and 0·ξ ≤ 0."""
    return toy(**options).with_chances(
        a0=np.array([[1.0], [0.0]]),
        a1=np.zeros((2, 1, 1)),
        b0=np.zeros(2),
        b1=np.array([[1.0], [0.0]]),
    )


def toy_with_idle_generator():
    """The toy and a·ξ ≤ u, where constraints hold a and u at 0. The decisions are x, a and u."""
    model = toy().with_chances(
        a0=np.array([[1.0], [0.0]]),
        a1=np.array([[[0.0, 0, 0]], [[0, 1, 0]]]),
        b0=np.zeros(2),
        b1=np.array([[1.0, 0, 0], [0, 0, 1]]),
    )
    x, a, u = np.eye(3)
    idle = (Row(a, 0.0, equality=True), Row(u, 0.0, equality=True))
    return replace(model, cost=x, lower=np.full(3, -inf), upper=np.full(3, inf), rows=idle)


def toy_answer(method, exact, cvar):
    """With one row, Bonferroni's bound is the exact constraint."""
    return cvar if method == "cvar" else exact
