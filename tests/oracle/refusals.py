"""Models that ccopt cannot take, and must refuse with the cause's name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.dae import ContinuousSet

import ccopt
import ccopt.cvxpy
import ccopt.pyomo
from oracle.judge import Finding, crash

_LIMIT = {"risk": 0.2, "ball": ccopt.Wasserstein(radius=0.01)}
# By the word that the error must hold, the smaller side of a chance row, from ξ and decisions.
_CVXPY = {
    "cumprod": (lambda xi, x: cp.cumprod(xi), lambda xi, x: xi + cp.cumprod(x)),
    "cummax": (lambda xi, x: -cp.cummax(xi),),
    "prod": (lambda xi, x: cp.prod(xi), lambda xi, x: xi + cp.prod(x)),
    "abs": (lambda xi, x: -cp.abs(xi), lambda xi, x: -cp.abs(xi @ x)),
    "max": (lambda xi, x: -cp.max(xi), lambda xi, x: -cp.maximum(xi, x)),
    "exp": (lambda xi, x: cp.exp(xi),),
    "ceil": (lambda xi, x: xi + cp.ceil(x),),
    "xi": (lambda xi, x: xi[0] * xi[1], lambda xi, x: x / xi, lambda xi, x: cp.square(xi)),
}
# Pyomo's errors name the component.
_PYOMO = (
    lambda xi, x: -abs(xi[0]),
    lambda xi, x: xi[0] * xi[1],
    lambda xi, x: xi[0] ** 2,
    lambda xi, x: x[0] / xi[0],
    lambda xi, x: pyo.sqrt(xi[0]),
    lambda xi, x: xi[0] * x[0] ** 2,
    lambda xi, x: xi[0] + x[0] * x[1],
    lambda xi, x: xi[0] - x[0] ** 2,
    lambda xi, x: xi[0] + pyo.sqrt(x[0]),
    lambda xi, x: xi[0] + pyo.sin(x[0]),
    lambda xi, x: xi[0] + pyo.floor(x[0]),
    lambda xi, x: xi[0] + pyo.Expr_if(x[0] >= 1.5, 0, x[1]),
)


def _cvxpy_row(side: Callable[..., Any], samples: np.ndarray) -> bool:
    x, top = cp.Variable(3, bounds=[1, 2]), cp.Variable()
    row = side(ccopt.cvxpy.Uncertain(samples), x) <= top
    ccopt.cvxpy.solve(cp.Problem(cp.Minimize(top), [ccopt.cvxpy.ChanceConstraint([row], **_LIMIT)]))
    return False


def _pyomo_host(samples: Any) -> Any:
    m = pyo.ConcreteModel()
    m.xi, m.top = ccopt.pyomo.Uncertain(samples), pyo.Var()
    m.cost = pyo.Objective(expr=m.top)
    return m


def _pyomo_row(side: Callable[..., Any], samples: np.ndarray) -> bool:
    m = _pyomo_host(samples)
    m.x = pyo.Var(range(3), bounds=(1, 2))
    m.limit = ccopt.pyomo.ChanceConstraint(side(m.xi, m.x) <= m.top, **_LIMIT)
    ccopt.pyomo.solve(m)
    return False


def _replaced_samples(samples: np.ndarray) -> bool:
    m = _pyomo_host(samples[:, 0])
    m.limit = ccopt.pyomo.ChanceConstraint(m.xi <= m.top, **_LIMIT)
    m.del_component(m.xi)
    m.xi = ccopt.pyomo.Uncertain(samples[:, 0] + 100)
    ccopt.pyomo.solve(m)
    return m.top.value > 100


def _discretised_later(samples: np.ndarray) -> bool:
    m = _pyomo_host(samples[:, 0])
    m.time = ContinuousSet(bounds=(0, 1))
    m.limit = ccopt.pyomo.ChanceConstraint(
        m.time, rule=lambda m, t: m.xi + 400 * t * (1 - t) <= m.top, **_LIMIT
    )
    pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=2)
    ccopt.pyomo.solve(m)
    return m.top.value > 100


def _labels_overlap_in_part(samples: np.ndarray) -> bool:
    m = _pyomo_host(pd.DataFrame(samples, columns=["north", "south", "west"]))
    shares = pd.Series([1.0, 2.0, 3.0], ["south", "north", "West"])
    m.limit = ccopt.pyomo.ChanceConstraint(m.xi @ shares <= m.top, **_LIMIT)
    ccopt.pyomo.solve(m)
    return False


# Each attempt that is not refused returns whether its answer is right all the same.
ATTEMPTS = [
    *((word, partial(_cvxpy_row, side)) for word, sides in _CVXPY.items() for side in sides),
    *(("limit", partial(_pyomo_row, side)) for side in _PYOMO),
    ("xi", _replaced_samples),
    ("limit", _discretised_later),
    ("position", _labels_overlap_in_part),
]


def judge_refusal(number: int, samples: np.ndarray) -> list[Finding]:
    word, attempt = ATTEMPTS[number]
    try:
        is_right = attempt(samples)
    except ccopt.InputError as error:
        if word in str(error).lower():
            return []
        return [Finding("refine", "refused without the name", f"no {word!r} in: {error}", False)]
    except Exception as error:
        return [crash("refine", error)]
    return [] if is_right else [Finding("refine", "not refused", f"no error names {word!r}")]
