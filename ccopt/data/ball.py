"""The Wasserstein ball, and the probabilities that go with it."""

import copy
import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ccopt.data.arrays import Floats, as_floats, as_number
from ccopt.data.bounds import check_pair, side_numbers
from ccopt.data.errors import CcoptWarning, InputError
from ccopt.data.frames import as_labelled
from ccopt.data.labels import LabelledNumbers, match
from ccopt.data.operands import Operand
from ccopt.data.parameters import is_parameter, present_value


class Tracker:
    """A radius that each solve works out from a state. `RadiusTracker` is the one there is."""


@dataclass(frozen=True)
class Wasserstein:
    """The distributions within `radius` of the samples in the p-Wasserstein distance.

    Args:
        radius: In the units of the samples divided by `scale`; or "auto" to calibrate it. A CVXPY
            `Parameter` or a mutable Pyomo `Param` is read at each use. A `RadiusTracker` follows
            the failures of repeated decisions.
        p: The order, from 1 to inf.
        norm: The ground norm: 1, 2 or inf.
        scale: Distance is measured on `sample / scale`. A number, one number per coordinate, or
            a dict or Series by column name. A coordinate of scale 0 cannot move.
        confidence: What `radius="auto"` aims for.
        support: No distribution in the ball leaves it: `(lower, upper)`, each None, a number, an
            array or labelled; or a `LinearEvent`. It holds besides an `Uncertain`'s own bounds.
    """

    radius: float | Literal["auto"] | Any = "auto"
    p: float = 1
    norm: float = 2
    scale: Any = None
    confidence: float = 0.95
    support: Any = None

    def __post_init__(self) -> None:
        checked = {
            "radius": self.radius if is_parameter(self.radius) else _check_radius(self.radius),
            "p": as_number(math.inf if _spells(self.p, "inf") else self.p, "p"),
            "norm": as_number(math.inf if _spells(self.norm, "inf") else self.norm, "norm"),
            "scale": _check_scale(self.scale),
            "confidence": check_probability(self.confidence, "confidence"),
            "support": _check_support(self.support),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.p < 1:
            raise InputError(f"p is {self.p:g}, but must lie between 1 and inf. Try p=1.")
        if self.norm not in (1, 2, math.inf):
            raise InputError(f"norm is {self.norm:g}, but must be 1, 2 or inf.")

    @property
    def is_auto(self) -> bool:
        """Whether it takes a solve to find the radius."""
        return _spells(self.radius, "auto") or isinstance(self.radius, Tracker)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Wasserstein":
        """Clones of a model, such as an abstract one's instances, go on with the user's tracker."""
        if isinstance(self.radius, Tracker):
            return self
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    @property
    def numeric_radius(self) -> float:
        """The radius, where a number is required."""
        if isinstance(self.radius, Tracker):
            raise InputError(
                "This needs a numeric radius, not a RadiusTracker, which has one only for each "
                "solve. Give `result[constraint].ball`."
            )
        if isinstance(self.radius, str):
            raise InputError(
                'This needs a numeric radius, not "auto". Give Wasserstein(radius=...): '
                "`solve` calibrates one for a model, and `recommend_radius` for a fixed event."
            )
        return float(self.now().radius)

    def now(self) -> "Wasserstein":
        """The ball with the present value of a radius that is a parameter."""
        if not is_parameter(self.radius):
            return self
        return self.with_radius(_check_radius(present_value(self.radius, "radius")))

    def with_radius(self, radius: Any) -> "Wasserstein":
        return replace(self, radius=radius)

    def scales(self, dimension: int, labels: Sequence[Any] | None = None) -> Floats:
        """One scale per coordinate. `labels` name the coordinates, for a scale given by name."""
        if self.scale is None:
            return np.ones(dimension)
        scale: Any = self.scale
        if isinstance(scale, Mapping | LabelledNumbers):
            names = tuple(scale) if isinstance(scale, Mapping) else scale.labels
            scale = list(scale.values() if isinstance(scale, Mapping) else scale)
            ours = ("unnamed",) * dimension if labels is None else tuple(labels)
            order = match(
                ours,
                names,
                ("The samples' coordinates", "the names in scale"),
                extra=True,
                repeats=True,
                required=True,
                remedy="give scale as a plain list in column order",
            )
            scale = scale if order is None else [scale[k] for k in order]
        if np.ndim(scale) == 0:
            return np.full(dimension, float(scale))
        if len(scale) != dimension:
            raise InputError(
                f"scale has {len(scale)} entries, but the samples have {dimension} coordinates. "
                "Give one scale per coordinate, or a single number."
            )
        return np.array(scale, dtype=float)


def check_ball(ball: Any) -> Wasserstein:
    """`None` is the default ball."""
    if not isinstance(ball, Wasserstein | None):
        raise InputError(
            f"ball is {ball!r:.80}, but must be a Wasserstein. Write ccopt.Wasserstein(radius=...)."
        )
    return ball or Wasserstein()


def check_probability(value: Any, name: str) -> float:
    probability = as_number(value, name)
    if not 0 < probability < 1:
        raise InputError(
            f"{name} is {probability:g}, but must lie strictly between 0 and 1. "
            f"Write {'5% as 0.05' if name == 'risk' else '95% as 0.95'}."
        )
    return probability


def check_risk(value: Any, warned: set[float] | None = None) -> float:
    """The risk of a chance constraint, with a warning where it looks like a reliability.

    `warned` gathers those risks, so that each warns once.
    """
    name = f"risk, the parameter {value}," if is_parameter(value) else "risk"
    risk = present_value(value, "risk")
    risk = 0.0 if as_number(risk, name) == 0 else check_probability(risk, name)
    warned = set() if warned is None else warned
    if risk > 0.5 and risk not in warned:
        warned.add(risk)
        warnings.warn(
            f"risk={risk:g} lets the rows fail {risk:.0%} of the time: risk is the probability of "
            f"failure. For {risk:.0%} reliability, write risk={1 - risk:.6g}.",
            CcoptWarning,
            stacklevel=3,
        )
    return risk


def _spells(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _check_radius(value: Any) -> float | str | Tracker:
    if isinstance(value, Tracker):
        return value
    if _spells(value, "auto"):
        return "auto"
    radius = as_number(value, 'radius, unless it is "auto",')
    if not 0 <= radius < math.inf:
        raise InputError(f'radius is {radius:g}. Give a finite number of at least 0, or "auto".')
    return radius


def _check_support(support: Any) -> Any:
    """A polyhedron as it is. Bounds in plain Python types, so that balls compare."""
    if support is None or np.ndim(getattr(support, "b", 0)) == 1:
        return support
    lower, upper = check_pair(support, "support, unless it is a LinearEvent with one b per row,")
    return _plain(lower, -math.inf), _plain(upper, math.inf)


def _plain(side: Any, none: float) -> Any:
    if side is None:
        return None
    if isinstance(side, float | LabelledNumbers):
        return side
    operand = Operand.read(side)
    numbers = side_numbers(
        side if operand is None else operand.values, none, "each side of support"
    )
    if operand is None:
        return (
            float(numbers)
            if numbers.ndim == 0
            else tuple(_plain(e, none) for e in numbers.tolist())
        )
    axes: Any = operand.axes
    labels = list(axes[0] if len(axes) == 1 else itertools.product(*axes))
    if len(set(labels)) < len(labels):
        raise InputError("The labels of support repeat. Give it as plain arrays, in column order.")
    return dict(zip(labels, numbers.ravel().tolist(), strict=True))


def _check_scale(scale: Any) -> Any:
    """The scale as a float, tuple or dict, so that balls compare and do not alias their input."""
    if scale is None or isinstance(scale, LabelledNumbers):
        return scale
    scale = as_labelled(scale)
    items = list(scale.items()) if hasattr(scale, "items") else None
    values = as_floats(scale if items is None else [value for _, value in items], "scale")
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise InputError(
            "scale must be finite and at least 0. Use 0 for a coordinate that is fixed."
        )
    if items is None:
        return float(values) if values.ndim == 0 else tuple(values.ravel().tolist())
    labels = tuple(label for label, _ in items)
    if len(set(labels)) == len(labels):
        return dict(zip(labels, values.tolist(), strict=True))
    return LabelledNumbers.of(values.tolist(), labels)
