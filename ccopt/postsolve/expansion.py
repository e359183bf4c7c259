"""The leading term of the regularizer at small radii (Yang and Gao, Tables 1 and 2)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.data.arrays import as_number
from ccopt.data.ball import Wasserstein, check_ball
from ccopt.data.errors import InputError
from ccopt.geometry.events import Event
from ccopt.postsolve.boundary import Boundary, Regime, boundary_of
from ccopt.postsolve.curve import as_radii, build_curve, measure
from ccopt.postsolve.intervals import effective_sample_size
from ccopt.postsolve.observations import once_each


@dataclass(frozen=True)
class LeadingTerm:
    """The regularizer's first term, as a function of the radius ρ.

                         p finite                             p = inf
        zero margin      (p+1)^(1/(p+1)) (𝔤ρ)^(p/(p+1))      𝔤ρ
        margin s > 0     (ρ/s)^p                              0

    Attributes:
        density: 𝔤(0). At zero margin and density 0 the term vanishes.
        margin: s, or 0.
        atom: Mass on the boundary itself, which is added at every positive radius.
    """

    p: float
    density: float = 0.0
    margin: float = 0.0
    atom: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", Wasserstein(p=self.p).p)
        for name in ("density", "margin", "atom"):
            if as_number(getattr(self, name), name) < 0:
                raise InputError(f"{name} is {getattr(self, name):g}, but must be at least 0.")

    @classmethod
    def at(cls, boundary: Boundary, p: float) -> "LeadingTerm":
        return cls(p, boundary.density, boundary.margin, boundary.atom)

    @property
    def regime(self) -> Regime:
        return Regime.POSITIVE_MARGIN if self.margin > 0 else Regime.ZERO_MARGIN

    @property
    def formula(self) -> str:
        if self.margin > 0:
            return "0" if self.p == math.inf else "(radius / margin)^p"
        if self.p == math.inf:
            return "density * radius"
        return "(p+1)^(1/(p+1)) * (density * radius)^(p/(p+1))"

    @property
    def remainder_order(self) -> float:
        """Under a fixed distribution, the remainder is O(radius to this power).

        At a positive margin this takes a positive density or an atom at the margin (τ = 1).
        """
        if self.p == math.inf:
            return 2.0
        return 2 * self.p / (1 if self.margin > 0 else self.p + (1 if self.density > 0 else 2))

    def __call__(self, radius: Any) -> Any:
        """The term at a radius or an array of them, capped at 1."""
        radii, p = as_radii(radius), self.p
        with np.errstate(under="ignore", invalid="ignore"):
            if self.margin > 0:
                term = 0 * radii if p == math.inf else np.minimum(radii / self.margin, 1) ** p
            else:
                power = 1 / (p + 1)
                term = (p + 1) ** power * (self.density * radii) ** (1 - power)
        return np.where(radii > 0, np.minimum(self.atom + term, 1), 0)[()]

    def radius_for(self, regularizer: float) -> float:
        """The radius at which the term is this large; inf if it never is."""
        rest, power = max(regularizer - self.atom, 0.0), 1 / self.p
        if rest == 0:
            return 0.0
        if self.margin > 0:
            return self.margin * rest**power
        return (
            rest ** (1 + power) / (self.p + 1) ** power / self.density if self.density else math.inf
        )


@dataclass(frozen=True, repr=False)
class Expansion:
    """The exact regularizer at one radius, beside its leading term."""

    radius: float
    exact: float
    term: LeadingTerm

    @property
    def approximation(self) -> float:
        return float(self.term(self.radius))

    @property
    def remainder(self) -> float:
        return self.exact - self.approximation

    def __repr__(self) -> str:
        term = self.term
        value = f"margin {term.margin:.4g}" if term.margin > 0 else f"density {term.density:.4g}"
        return (
            f"Regularizer at radius {self.radius:.6g}, p={term.p:g}\n"
            f"  exact      {self.exact:.6g}\n"
            f"  expansion  {self.approximation:.6g} = {term.formula}"
            f"{f' + {term.atom:.4g} on the boundary' if term.atom else ''}, with {value}\n"
            f"  remainder  {self.remainder:.3g}"
        )


def expand(event: Event, samples: Any, ball: Wasserstein, *, weights: Any = None) -> Expansion:
    """The exact regularizer beside the paper's expansion, with the boundary estimated."""
    radius = check_ball(ball).numeric_radius
    samples, distances = measure(event, samples, ball, weights)
    distances, weights = once_each(event, samples, distances)
    curve, n = build_curve(distances, weights, ball.p), effective_sample_size(distances, weights)
    term = LeadingTerm.at(boundary_of(curve, n, ball.confidence), ball.p)
    return Expansion(radius, float(curve.regularizer(radius)), term)
