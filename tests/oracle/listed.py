"""Optimal values of models with few whole points, by trying each. Nothing here comes from ccopt."""

from dataclasses import replace

import numpy as np

from oracle.certificate import chance_holds, feasible, host_holds
from oracle.description import Chance, Model
from oracle.support import UndecidedError

_MOST_POINTS = 20_000
_TIE = 1e-9


def is_listed(model: Model) -> bool:
    is_plain = all(c.joint and c.risk and not (c.support or c.terms) for c in model.chances)
    is_whole = len(model.integers) == model.size and not model.measures
    return is_plain and is_whole and _counts(model).prod() <= _MOST_POINTS


def exact_optimum(model: Model) -> float:
    points = _points(model)
    return _least(model, points[feasible(model, points)])


def cvar_optimum(model: Model) -> float:
    points = _points(model)
    for chance in model.chances:
        points = points[_cvar_holds(chance, points)]
    return _least(model, points)


def bonferroni_optimum(model: Model) -> float:
    points = _points(model)
    for chance in model.chances:
        shared = replace(chance, risk=chance.risk / max(len(chance.uncertain_rows), 1))
        for one in (shared.with_rows([k]) for k in range(len(chance.b0))):
            holds = chance_holds(one, points, True) if one.is_constant else _cvar_holds(one, points)
            points = points[holds]
    return _least(model, points)


def _counts(model: Model) -> np.ndarray:
    return np.floor(model.upper) - np.ceil(model.lower) + 1


def _points(model: Model) -> np.ndarray:
    steps = np.indices(_counts(model).astype(int)).reshape(model.size, -1).T
    points = np.ceil(model.lower) + steps
    return points[host_holds(model, points)]


def _least(model: Model, points: np.ndarray) -> float:
    return float(model.objective(points).min(initial=np.inf))


def _cvar_holds(chance: Chance, points: np.ndarray) -> np.ndarray:
    a = chance.a0 + np.einsum("kdm,xm->xkd", chance.a1, points)
    excess = a @ chance.samples.T - (chance.b0 + points @ chance.b1.T)[:, :, None]
    holds = np.delete(excess, chance.uncertain_rows, axis=1).max(axis=(1, 2), initial=0) <= _TIE
    if not len(chance.uncertain_rows):
        return holds
    a, excess = a[:, chance.uncertain_rows], excess[:, chance.uncertain_rows]
    norms = np.linalg.norm(a * chance.scales, chance.dual_norm, axis=2)
    if chance.is_constant:
        if not norms.all():
            raise UndecidedError("a row that cannot move has no norm to be divided by")
        excess, norms = excess / norms[:, :, None], norms / norms
    losses = excess.max(axis=1)
    beyond = np.maximum(losses[:, None, :] - losses[:, :, None], 0) @ chance.masses
    cvar = (losses + beyond / chance.risk).min(axis=1)
    premium = chance.radius * chance.risk ** (-1 / chance.p)
    return holds & (cvar + premium * norms.max(axis=1) <= _TIE)
