"""Convex and concave atoms, each as NumPy evaluates it and as each front end spells it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression


@dataclass(frozen=True)
class Atom:
    """A number from a vector v, with f(s·v) = s^degree · f(v). NumPy's v has a column per point."""

    degree: float
    numpy: Callable[..., Any]
    cvxpy: Callable[..., Any]
    pyomo: Callable[..., Any] | None = None
    cone: Callable[..., Any] | None = None  # f(v) ≤ t as a Pyomo product, given v and t ≥ 0.
    concave: bool = False
    positive: bool = False  # Whether it is meant for v ≥ 0 alone.
    has_threshold: bool = False  # Whether it also takes the unit of v, to scale a threshold by.
    is_conic: bool = False  # Whether it needs an exponential, power or semidefinite cone.


def _correlation(n: int) -> np.ndarray:
    return 0.7 * np.eye(n) + 0.3


def _squares(v: Any) -> Any:
    return sum(entry**2 for entry in v)


def _magnitudes(v: Any) -> Any:
    return sum(abs(entry) for entry in v)


def _quadratic_form(v: Any) -> Any:
    matrix = _correlation(len(v)).tolist()
    return sum(q * v[i] * v[j] for i, row in enumerate(matrix) for j, q in enumerate(row))


def _summed(atom: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    return lambda v, *unit: cp.sum(atom(v, *arguments, *unit))


def _ranked(v: np.ndarray) -> np.ndarray:
    return np.sort(v, axis=0)


def _pencil(v: Any, shift: float = 0.0) -> Any:
    """A symmetric matrix, which is semidefinite for v ≥ 0. NumPy's has the points first."""
    basis = np.array([[[1, 0.5], [0.5, 0.5]], [[0.3, -0.4], [-0.4, 1]]])
    if isinstance(v, np.ndarray):
        return np.tensordot(v[:2].T, basis, 1) + shift * np.eye(2)
    return v[0] * basis[0] + v[1] * basis[1] + shift * np.eye(2)


def _unitless(numpy: Callable[..., Any], cvxpy: Callable[..., Any], **fields: bool) -> Atom:
    """An atom of no degree, whose argument is divided by its unit."""
    spellings = (lambda v, unit, f=f: f(v / unit) for f in (numpy, cvxpy))
    return Atom(0, *spellings, has_threshold=True, is_conic=True, **fields)


ATOMS = {
    "abs": Atom(1, _magnitudes, _summed(cp.abs), _magnitudes),
    "norm1": Atom(1, _magnitudes, cp.norm1),
    "pos": Atom(
        1,
        lambda v: v.clip(0).sum(0),
        _summed(cp.pos),
        lambda v: sum(MaxExpression((entry, 0)) for entry in v),
    ),
    "neg": Atom(1, lambda v: (-v).clip(0).sum(0), _summed(cp.neg)),
    "scalene": Atom(1, lambda v: np.maximum(2 * v, -3 * v).sum(0), _summed(cp.scalene, 2, 3)),
    "maximum": Atom(1, lambda v: v[:2].max(0), lambda v: cp.maximum(v[0], v[1])),
    "max": Atom(1, lambda v: v.max(0), cp.max, lambda v: MaxExpression(tuple(v))),
    "cummax": Atom(1, lambda v: np.maximum.accumulate(v).sum(0), _summed(cp.cummax)),
    "norm_inf": Atom(1, lambda v: abs(v).max(0), cp.norm_inf),
    "sum_largest": Atom(1, lambda v: _ranked(v)[-2:].sum(0), lambda v: cp.sum_largest(v, 2)),
    "dotsort": Atom(
        1, lambda v: [1, 2] @ _ranked(v)[-2:], lambda v: cp.dotsort(v, np.array([1.0, 2.0]))
    ),
    "ptp": Atom(1, lambda v: np.ptp(v, axis=0), cp.ptp),
    "tv": Atom(1, lambda v: _magnitudes(np.diff(v, axis=0)), cp.tv),
    "std": Atom(1, lambda v: v.std(0), cp.std),
    "norm2": Atom(
        1,
        lambda v: _squares(v) ** 0.5,
        cp.norm2,
        lambda v: pyo.sqrt(_squares(v)),
        cone=lambda v, t: _squares(v) <= t**2,
    ),
    "root of a form": Atom(
        1,
        lambda v: _quadratic_form(v) ** 0.5,
        lambda v: cp.norm(np.linalg.cholesky(_correlation(v.size)).T @ v),
        lambda v: _quadratic_form(v) ** 0.5,
    ),
    "pnorm": Atom(1, lambda v: _magnitudes(v**3) ** (1 / 3), lambda v: cp.pnorm(v, 3)),
    "square": Atom(2, _squares, _summed(cp.square), lambda v: sum(entry * entry for entry in v)),
    "sum_squares": Atom(2, _squares, cp.sum_squares, _squares),
    "quad_form": Atom(
        2, _quadratic_form, lambda v: cp.quad_form(v, _correlation(v.size)), _quadratic_form
    ),
    "var": Atom(2, lambda v: v.var(0), cp.var),
    "huber": Atom(
        2,
        lambda v, unit: np.where(abs(v) <= unit, v**2, 2 * unit * abs(v) - unit**2).sum(0),
        _summed(cp.huber),
        has_threshold=True,
    ),
    "power 1.5": Atom(1.5, lambda v: (v**1.5).sum(0), _summed(cp.power, 1.5), positive=True),
    "power 3": Atom(3, lambda v: (v**3).sum(0), _summed(cp.power, 3), positive=True),
    "quad_over_lin": Atom(
        1,
        lambda v: _squares(v[1:]) / v[0],
        lambda v: cp.quad_over_lin(v[1:], v[0]),
        lambda v: sum(entry**2 / v[0] for entry in v[1:]),
        cone=lambda v, t: _squares(v[1:]) <= v[0] * t,
        positive=True,
    ),
    "inv_pos": Atom(
        -1,
        lambda v: 1 / v[0],
        lambda v: cp.inv_pos(v[0]),
        lambda v: 1 / v[0],
        cone=lambda v, t: v[0] * t >= 1,
        positive=True,
    ),
    "inv_prod": Atom(-2, lambda v: 1 / v[:2].prod(0), lambda v: cp.inv_prod(v[:2]), positive=True),
    "minimum": Atom(1, lambda v: v[:2].min(0), lambda v: cp.minimum(v[0], v[1]), concave=True),
    "min": Atom(1, lambda v: v.min(0), cp.min, lambda v: MinExpression(tuple(v)), concave=True),
    "sum_smallest": Atom(
        1, lambda v: _ranked(v)[:2].sum(0), lambda v: cp.sum_smallest(v, 2), concave=True
    ),
    "sqrt": Atom(
        0.5,
        lambda v: np.sqrt(v).sum(0),
        _summed(cp.sqrt),
        lambda v: sum(map(pyo.sqrt, v)),
        concave=True,
        positive=True,
    ),
    "geo_mean": Atom(
        1,
        lambda v: np.sqrt(v[0] * v[1]),
        lambda v: cp.geo_mean(v[:2]),
        lambda v: pyo.sqrt(v[0] * v[1]),
        concave=True,
        positive=True,
    ),
    "harmonic_mean": Atom(
        1, lambda v: len(v) / (1 / v).sum(0), cp.harmonic_mean, concave=True, positive=True
    ),
    # It has no degree, so it stays at unit size.
    "log": Atom(0, lambda v: np.log(v).sum(0), _summed(cp.log), concave=True, positive=True),
    "log1p": _unitless(
        lambda v: np.log1p(v).sum(0), _summed(cp.log1p), concave=True, positive=True
    ),
    "exp": _unitless(lambda v: np.exp(v.clip(None, 500)).sum(0), _summed(cp.exp)),
    "entr": _unitless(
        lambda v: -(v * np.log(v)).sum(0), _summed(cp.entr), concave=True, positive=True
    ),
    "logistic": _unitless(lambda v: np.logaddexp(0, v).sum(0), _summed(cp.logistic)),
    "log_sum_exp": _unitless(np.logaddexp.reduce, cp.log_sum_exp),
    "log_det": _unitless(
        lambda v: np.linalg.slogdet(_pencil(v, 0.5))[1],
        lambda v: cp.log_det(_pencil(v, 0.5)),
        concave=True,
        positive=True,
    ),
    "lambda_max": Atom(
        1,
        lambda v: np.linalg.eigvalsh(_pencil(v))[..., -1],
        lambda v: cp.lambda_max(_pencil(v)),
        is_conic=True,
    ),
    "nuclear": Atom(
        1,
        lambda v: abs(np.linalg.eigvalsh(_pencil(v))).sum(-1),
        lambda v: cp.normNuc(_pencil(v)),
        is_conic=True,
    ),
    "power 1.7": Atom(
        1.7,
        lambda v: (v**1.7).sum(0),
        lambda v: cp.sum(cp.power(v, 1.7, approx=False)),
        positive=True,
        is_conic=True,
    ),
    "pnorm 2.6": Atom(
        1,
        lambda v: (abs(v) ** 2.6).sum(0) ** (1 / 2.6),
        lambda v: cp.pnorm(v, 2.6, approx=False),
        is_conic=True,
    ),
    "weighted geo_mean": Atom(
        1,
        lambda v: v[0] ** 0.3 * v[1] ** 0.7,
        lambda v: cp.geo_mean(v[:2], [3, 7], approx=False),
        is_conic=True,
        concave=True,
        positive=True,
    ),
}
_TINY = 1e-100  # Stands in for 0 at the edge of a domain, so that 0²/0 is 0.


@dataclass(frozen=True)
class Term:
    """weight · atom(matrix @ x + offset), which is convex: a concave atom's weight is negative."""

    name: str
    matrix: np.ndarray
    offset: np.ndarray
    weight: float
    unit: float = 1.0

    @property
    def atom(self) -> Atom:
        return ATOMS[self.name]

    def spelled(self, spelling: Callable[..., Any], v: Any) -> Any:
        return self.weight * (spelling(v, self.unit) if self.atom.has_threshold else spelling(v))

    def value(self, points: np.ndarray) -> np.ndarray:
        """At one decision, or at each row of `points`. See `is_defined` for the domain."""
        v = (points @ self.matrix.T + self.offset).T
        return self.spelled(self.atom.numpy, v.clip(_TINY) if self.atom.positive else v)

    def is_defined(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        inside = (points @ self.matrix.T + self.offset >= -tolerance).all(axis=1)
        return inside | (not self.atom.positive)

    def in_cvxpy(self, x: cp.Variable) -> cp.Expression:
        is_slice = np.array_equal(self.matrix, np.eye(*self.matrix.shape)) and not self.offset.any()
        v = x[: len(self.matrix)] if is_slice else self.matrix @ x + self.offset
        return self.spelled(self.atom.cvxpy, v)

    def argument_unit(self, decisions: np.ndarray | float) -> float:
        """The argument takes the unit of the decisions in it."""
        return float((decisions * self.matrix.any(axis=0)).max())

    def converted(self, decisions: np.ndarray | float, factor: float) -> "Term":
        """The term times `factor`, over decisions that are multiplied by `decisions`."""
        unit = self.argument_unit(decisions)
        weight = self.weight * factor / unit**self.atom.degree
        matrix = self.matrix * (unit / decisions)
        return replace(self, matrix=matrix, offset=self.offset * unit, weight=weight, unit=unit)
