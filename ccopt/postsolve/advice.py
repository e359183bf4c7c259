"""The radius for an event that was fixed before the samples were seen."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, as_floats
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import CcoptWarning, InputError, SampleError
from ccopt.data.samples import Samples
from ccopt.geometry.events import Event
from ccopt.postsolve.boundary import FEWEST_SAMPLES, Boundary, Regime, boundary_of
from ccopt.postsolve.curve import Curve, build_curve, measure
from ccopt.postsolve.expansion import LeadingTerm
from ccopt.postsolve.intervals import effective_sample_size, kish_size, lower_bound, upper_bound
from ccopt.postsolve.observations import once_each, seen_by

_CERTAIN = (
    "The event holds on the whole support, so it cannot fail at any radius. That rests on the "
    "support alone, and not on the samples: check that it is a physical limit."
)


class RadiusRule:
    """The radius `constant * n ** -exponent`."""

    def radius_at(self: Any, n: Any) -> Any:
        """The radius at another effective sample size, or an array of them."""
        sizes = as_floats(n, "n")
        if not np.all(sizes > 0):
            raise InputError(f"n is {n}, but a sample size must be positive.")
        return self.constant * (sizes if sizes.ndim else float(sizes)) ** -self.exponent


@dataclass(frozen=True, repr=False)
class RadiusAdvice(RadiusRule):
    """A radius whose worst-case probability is a confidence bound on the true one.

    Attributes:
        radius: `constant * n ** -exponent`.
        n: The effective size of the `count` samples.
        ball: The ball of that radius.
        nominal_probability: Of the safe set, under the samples.
        probability_bound: The Clopper-Pearson bound to which the radius brings the worst case.
        plug_in_radius: What the paper's expansion gives for the same bound, for comparison.
        boundary: The estimates behind the regime.
        notes: What the data leave in doubt.
    """

    radius: float
    constant: float
    exponent: float
    n: float
    count: int
    ball: Wasserstein
    nominal_probability: float
    probability_bound: float
    plug_in_radius: float
    boundary: Boundary
    notes: tuple[str, ...]

    @property
    def confidence(self) -> float:
        return self.ball.confidence

    @property
    def regime(self) -> Regime:
        return self.boundary.regime

    @property
    def boundary_density(self) -> float:
        return self.boundary.density

    @property
    def margin(self) -> float:
        return self.boundary.margin

    def __repr__(self) -> str:
        ball = self.ball
        lines = [
            f"Recommended radius {self.radius:.4g} (p={ball.p:g}, norm={ball.norm:g})",
            f"  promise   with {100 * ball.confidence:g}% confidence the event fails at most "
            f"{100 * (1 - self.probability_bound):.3g}% of the time "
            f"({100 * (1 - self.nominal_probability):.3g}% in the samples)",
            f"  rule      {self.constant:.4g} * n^-{self.exponent:.4g}, "
            f"at effective n = {self.n:.0f} of {self.count} samples",
            f"  boundary  {self.boundary}",
            f"  plug-in   {self.plug_in_radius:.4g} by the expansion",
            "  scope     a fixed event; not a decision that was optimised on these samples",
        ]
        if self.probability_bound == 1:
            lines[1:] = []
        return "\n".join(lines + [f"  note      {note}" for note in self.notes])


def recommend_radius(
    event: Event,
    samples: Any,
    *,
    p: float = 1,
    norm: float = 2,
    confidence: float = 0.95,
    weights: Any = None,
    scale: Any = None,
    support: Any = None,
    independent: bool = False,
) -> RadiusAdvice:
    """The least radius at which the worst case falls to the Clopper-Pearson bound.

    The exponent is the paper's (Yang and Gao, Corollaries 1 and 2). The event must not depend on
    the samples: for a decision optimised on them this radius is far too small, and
    `result[constraint].advice` is the one to use. An event that holds on the whole support
    needs no caution, and gets radius 0.

    Args:
        event: The safe set.
        samples: In time order, if they have one. Rows are samples.
        p, norm, scale, support: As in `Wasserstein`.
        confidence: That the true probability is at least the worst-case one.
        weights: One per sample; equal by default.
        independent: Whether the samples are known to be independent, whatever their order and
            their repeats suggest.
    """
    ball = Wasserstein(p=p, norm=norm, scale=scale, confidence=confidence, support=support)
    if ball.confidence < 0.5:
        raise InputError(
            f"confidence is {ball.confidence:g}, so the bound would usually be wrong. "
            f"Did you mean confidence={1 - ball.confidence:.6g}?"
        )
    samples, distances = measure(event, samples, ball, weights)
    _warn_if_fitted(event, samples, independent)
    distances, weights = once_each(event, samples, distances, independent)
    n = effective_sample_size(distances, weights, independent=independent)
    curve = build_curve(distances, weights, ball.p)
    boundary = boundary_of(curve, n, ball.confidence)
    if event.holds_on_support(samples):
        bound, radius, notes = 1.0, 0.0, [_CERTAIN]
    else:
        bound, radius = _calibrate(curve, boundary.atom, n, ball.confidence)
        notes = _notes(curve, boundary, n, samples.count, distances, weights)
    exponent = boundary.regime.exponent(ball.p)
    constant = radius * n**exponent
    radius = constant * n**-exponent
    gap = curve.nominal_probability - bound
    return RadiusAdvice(
        radius=radius,
        constant=constant,
        exponent=exponent,
        n=n,
        count=samples.count,
        ball=ball.with_radius(radius),
        nominal_probability=curve.nominal_probability,
        probability_bound=bound,
        plug_in_radius=LeadingTerm.at(boundary, ball.p).radius_for(gap),
        boundary=boundary,
        notes=tuple(notes),
    )


def _calibrate(curve: Curve, atom: float, n: float, confidence: float) -> tuple[float, float]:
    """The confidence bound on the safe set's probability, and the radius that reaches it."""
    nominal = curve.nominal_probability
    bound = lower_bound(nominal, n, confidence)
    if nominal - bound <= atom:
        # Every positive radius would do, so none is least. Count the boundary as failed, as the
        # paper does, which leaves a radius that means something.
        bound = lower_bound(nominal - atom, n, confidence)
    radius = curve.radius_for(nominal - bound)
    if radius == 0:
        raise SampleError(
            "No sample lies inside the safe set, so no radius can be recommended. With "
            f"{100 * confidence:g}% confidence its interior has probability at most "
            f"{upper_bound(0, n, confidence):.3g}. Check the direction of the inequalities "
            "(safe means A @ z <= b) and the units; a rare safe set needs more samples."
        )
    if radius == math.inf:
        raise SampleError(
            f"No radius brings the worst case down to the confidence bound of {bound:.4g}, because "
            "the safe samples cannot be moved to failure. Give the event a finite limit on a "
            "coordinate whose coefficient and scale are not 0, and which any support lets it "
            "pass; `validate` needs no radius."
        )
    return bound, radius


def _warn_if_fitted(event: Event, samples: Samples, independent: bool) -> None:
    if seen_by(event, samples, independent) is not None:
        warnings.warn(
            "This event comes from a model built on these same samples. If its decision was "
            "optimised on them, this radius is far too small: use result[constraint].advice, "
            "or pass samples that the decision has not seen.",
            CcoptWarning,
            stacklevel=3,
        )


def _notes(
    curve: Curve,
    boundary: Boundary,
    n: float,
    count: int,
    distances: Floats,
    weights: Floats | None,
) -> list[str]:
    notes = []
    if curve.nominal_probability == 1:
        notes.append(
            "No sample fails, so the bound rests on the sample size alone. Halving the risk that "
            f"it leaves takes about {2 * n:.0f} independent samples without a failure."
        )
    if len(curve.distances) < FEWEST_SAMPLES:
        notes.append(
            f"With {len(curve.distances)} safe sample(s) the radius holds, but the regime and the "
            f"boundary density need at least {FEWEST_SAMPLES}."
        )
    elif not boundary.conclusive:
        notes.append(
            f"No safe sample is nearer to failure than {boundary.nearest:.4g}, which may be a "
            "margin or a thin density. The radius holds either way; the exponent is the slower "
            "one, so radius_at errs on the large side for larger n."
        )
    if boundary.atom:
        notes.append(
            f"Mass {boundary.atom:.3g} lies on the boundary: any positive radius loses it."
        )
    if len(distances) < count:
        notes.append(
            f"Some samples are copies of others, so the {count} count as {len(distances)} "
            "observations. If they are separate draws that are equal, declare them independent."
        )
    if n < kish_size(len(distances), weights):
        ordered = np.all(distances[1:] >= distances[:-1]) or np.all(distances[1:] <= distances[:-1])
        notes.append(
            "The samples are sorted, which reads as strong autocorrelation. Restore their time "
            "order, or pass independent=True."
            if ordered
            else "The samples are autocorrelated, and n allows for that. The promise is about the "
            "long run under a stable distribution, not about each period."
        )
    return notes
