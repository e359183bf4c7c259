"""The Wasserstein ball, and the probabilities that go with it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ccopt.data.arrays import Floats, as_floats, as_number
from ccopt.data.errors import CcoptWarning, InputError

_DUAL_NORM = {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}


@dataclass(frozen=True)
class Wasserstein:
    """The distributions within `radius` of the samples in the p-Wasserstein distance.

    Args:
        radius: In the units of the samples divided by `scale`; or "auto" to calibrate it.
        p: The order, from 1 to inf.
        norm: The ground norm: 1, 2 or inf.
        scale: Distance is measured on `sample / scale`. A number, one number per coordinate, or
            a dict or Series by column name. A coordinate of scale 0 cannot move.
        confidence: What `radius="auto"` aims for.
    """

    radius: float | Literal["auto"] = "auto"
    p: float = 1
    norm: float = 2
    scale: Any = None
    confidence: float = 0.95

    def __post_init__(self) -> None:
        checked = {
            "radius": _check_radius(self.radius),
            "p": as_number(math.inf if _spells(self.p, "inf") else self.p, "p"),
            "norm": as_number(math.inf if _spells(self.norm, "inf") else self.norm, "norm"),
            "scale": _check_scale(self.scale),
            "confidence": check_probability(self.confidence, "confidence"),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.p < 1:
            raise InputError(f"p is {self.p:g}, but must lie between 1 and inf. Try p=1.")
        if self.norm not in _DUAL_NORM:
            raise InputError(f"norm is {self.norm:g}, but must be 1, 2 or inf.")

    @property
    def is_auto(self) -> bool:
        return self.radius == "auto"

    @property
    def size(self) -> float:
        """The radius, where a number is required."""
        if isinstance(self.radius, str):
            raise InputError(
                'This needs a numeric radius, not "auto". Give Wasserstein(radius=...): '
                "`solve` calibrates one for a model, and `recommend_radius` for a fixed event."
            )
        return self.radius

    @property
    def dual_norm(self) -> float:
        return _DUAL_NORM[self.norm]

    def reach(self, risk: float) -> float:
        """How far the ball can move a tail of this mass, all of it alike: radius * risk^(-1/p)."""
        return float(self.size * risk ** (-1 / self.p))

    def with_radius(self, radius: float | Literal["auto"]) -> "Wasserstein":
        return replace(self, radius=radius)

    def scales(self, dimension: int, labels: Sequence[Any] | None = None) -> Floats:
        """One scale per coordinate. `labels` name the coordinates, for a scale given by name."""
        scale: Any = 1.0 if self.scale is None else self.scale
        if isinstance(scale, Mapping):
            if labels is not None and all(label in scale for label in labels):
                scale = [scale[label] for label in labels]
            elif list(scale) == list(range(dimension)):
                scale = list(scale.values())
            else:
                raise InputError(
                    f"scale names the coordinates {list(scale)}, but those of the samples are "
                    f"{'unnamed' if labels is None else list(labels)}. Name each column, or give "
                    "a plain list in column order."
                )
        if np.ndim(scale) == 0:
            return np.full(dimension, float(scale))
        if len(scale) != dimension:
            raise InputError(
                f"scale has {len(scale)} entries, but the samples have {dimension} coordinates. "
                "Give one scale per coordinate, or a single number."
            )
        return np.array(scale, dtype=float)


def check_probability(value: Any, name: str) -> float:
    probability = as_number(value, name)
    if not 0 < probability < 1:
        raise InputError(
            f"{name} is {probability:g}, but must lie strictly between 0 and 1. "
            f"Write {'5% as 0.05' if name == 'risk' else '95% as 0.95'}."
        )
    return probability


def check_risk(value: Any) -> float:
    """The risk of a chance constraint, with a warning where it looks like a reliability."""
    risk = check_probability(value, "risk")
    if risk > 0.5:
        warnings.warn(
            f"risk={risk:g} lets the rows fail {risk:.0%} of the time: risk is the probability of "
            f"failure. For {risk:.0%} reliability, write risk={1 - risk:.6g}.",
            CcoptWarning,
            stacklevel=3,
        )
    return risk


def _spells(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _check_radius(value: Any) -> float | str:
    if _spells(value, "auto"):
        return "auto"
    radius = as_number(value, 'radius, unless it is "auto",')
    if not 0 <= radius < math.inf:
        raise InputError(f'radius is {radius:g}. Give a finite number of at least 0, or "auto".')
    return radius


def _check_scale(scale: Any) -> Any:
    """The scale as a float, tuple or dict, so that balls compare and do not alias their input."""
    if scale is None:
        return None
    named = dict(scale.items()) if hasattr(scale, "items") else None
    values = as_floats(scale if named is None else list(named.values()), "scale")
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise InputError(
            "scale must be finite and at least 0. Use 0 for a coordinate that is fixed."
        )
    if named is not None:
        return dict(zip(named, values.tolist(), strict=True))
    return float(values) if values.ndim == 0 else tuple(values.ravel().tolist())
