"""Plain records of a calibration, which print themselves and from which reports are rendered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from ccopt.data.ball import Wasserstein
from ccopt.data.samples import Samples
from ccopt.geometry.events import LinearEvent
from ccopt.postsolve.advice import RadiusRule
from ccopt.postsolve.validation import Validation

ASSUMPTION = "if the samples and future outcomes are independent draws from one distribution"
PROVED = f"its confidence is proved, {ASSUMPTION}."  # In the message of a solve.


def caveat(method: str, figures: str = "status, bound and gap") -> str:
    """What has to be said of a solve by a convex approximation."""
    return (
        f'The {figures} concern the "{method}" approximation. The chance constraints themselves '
        "may allow a better decision."
    )


class Verdict(StrEnum):
    """How the radius of a solve compares with the recommended one."""

    CALIBRATED = "calibrated"  # It is the recommended one: the solve had radius="auto".
    TOO_SMALL = "too small"
    ABOUT_RIGHT = "about right"
    WASTEFUL = "wasteful"


class Basis(StrEnum):
    """What the confidence in a decision's true risk rests on."""

    FOLDS = "folds"  # Cross-fitting, whose confidence is measured.
    ORDER_STATISTIC = "order statistic"  # Of all the samples, for rows with one parameter.
    HOLDOUT = "holdout"  # A test of the decision itself, on samples that it has not seen.


@dataclass(frozen=True)
class RowRisk:
    """How often one row fails by itself: at worst over the ball, and in the samples."""

    worst_case_risk: float
    empirical_risk: float


@dataclass(frozen=True)
class HeldOutRisk:
    """How often decisions failed on samples that they had not seen.

    `lower` and `upper` are one-sided Clopper-Pearson bounds at the effective sample size, each at
    the constraint's share of the confidence.
    """

    label: str
    risk: float
    lower: float
    upper: float


@dataclass(frozen=True)
class FrontierPoint:
    """Cost and held-out risk at one radius, which is stated for the full sample."""

    radius: float
    objective: float | None  # The folds' mean, in the model's sense. None if one had no decision.
    held_out: HeldOutRisk | None  # None where the radius is too large for the model.
    safe: bool  # Whether the upper bound is within the constraint's risk.


@dataclass(frozen=True)
class ModelAdvice(RadiusRule):
    """The radius recommended for one chance constraint, allowing for the decision being fitted.

    `radius == constant * n ** -exponent`, where `n` is the effective sample size.
    """

    name: str
    radius: float
    exponent: float
    n: float
    sample_count: int
    risk: float
    confidence: float  # Of all the calibrated constraints, and individual rows, together.
    boundary_density: float  # The paper's 𝔤(0), from held-out distances.
    held_out: HeldOutRisk  # The risk to expect.
    objective: float  # At the recommended radii, in the model's sense.
    verdict: Verdict
    used_radius: float  # That of the solve which the advice is about.
    cost: float | None  # How much worse `objective` is than that solve's. Negative if better.
    by_fold: tuple[HeldOutRisk, ...] = field(repr=False)  # Consecutive periods of the samples.
    by_row: tuple[HeldOutRisk, ...] = field(repr=False)  # The rows that failed most, worst first.
    doubts: tuple[str, ...] = field(repr=False)  # Assumptions that the data put in doubt.
    negligible: bool = False  # Whether the decisions were safe with next to no radius.
    joint: bool = True  # If not, `held_out` and `by_fold` are those of the worst row.
    basis: Basis = Basis.FOLDS
    proved: bool = False  # Whether `confidence` is a theorem, on the `ASSUMPTION`.
    is_of_decision: bool = False  # Whether the returned decision was tested, and not its radius.

    @property
    def guarantee(self) -> str:
        """Which kind of confidence this is, and on what assumption."""
        promise = f"true risk is within the target, with {100 * self.confidence:.6g}% confidence"
        which = "This decision's" if self.is_of_decision else "At the recommended radius, the"
        if not self.proved:
            return f"{which} {promise}. That is measured, not proved."
        return f"{which} {promise}. That is proved ({self.basis}), {ASSUMPTION}."

    @property
    def risk_bound(self) -> float:
        """At `confidence`. A proof is of the target: the bound was picked for being within it."""
        return self.risk if self.proved else self.held_out.upper

    @property
    def tested_on(self) -> str:
        return "the samples" if self.basis is Basis.ORDER_STATISTIC else "held-out samples"

    @property
    def constant(self) -> float:
        return self.radius * self.n**self.exponent

    @property
    def regime(self) -> str:
        """Always the zero margin: a margin around a fitted decision is made by the fit."""
        return "zero margin"

    def __str__(self) -> str:
        where = "" if self.joint else f" in the worst row, {self.held_out.label}"
        use = "keep this decision, which tolerates radius" if self.is_of_decision else "use radius"
        lines = [
            f"{self.name}: {use} {self.radius:.4g}.",
            f"  Rule: {self.constant:.4g} * n^-{self.exponent:.3g}, with n = {self.n:.0f} "
            f"effective samples of {self.sample_count}; boundary density "
            f"{self.boundary_density:.3g}.",
            f"  Risk to expect{where}: {self.held_out.risk:.2%} on {self.tested_on}, with an "
            f"upper bound of {self.held_out.upper:.2%}; the target is {self.risk:.2%}.",
            f"  {self.guarantee}",
        ]
        if self.is_of_decision:  # The rule is for solves at a radius.
            del lines[1]
        if self.verdict is not Verdict.CALIBRATED:
            lines.append(
                f"  Your radius {self.used_radius:.4g} is {self.verdict}. The recommended one "
                f"gives objective {self.objective:.6g}{self._change()}."
            )
        return "\n".join(lines + [f"  Note: {doubt}" for doubt in self.doubts])

    def _change(self) -> str:
        if not self.cost:
            return ""
        return f", which is {abs(self.cost):.4g} {'worse' if self.cost > 0 else 'better'}"


@dataclass(frozen=True, eq=False)
class ConstraintStudy:
    """All that a report says about one chance constraint."""

    name: str
    risk: float
    ball: Wasserstein  # Still "auto" only if calibration found no radius.
    samples: Samples
    event: LinearEvent | None  # At the returned decision. None without one, as are both risks.
    worst_case_risk: float | None
    empirical_risk: float | None
    advice: ModelAdvice | None = None  # None if not asked for, or if `Study.notes` says why not.
    frontier: tuple[FrontierPoint, ...] = ()  # By increasing radius.
    joint: bool = True  # If not, `event` and the two risks are those of the worst row.
    by_row: Mapping[str, RowRisk] = field(default_factory=dict)  # Only if it is not joint.
    all_rows: LinearEvent | None = None  # Likewise.
    tested: Validation | None = None  # On held-out samples that the user gave.

    @property
    def radius(self) -> float | None:
        return None if self.ball.is_auto else self.ball.numeric_radius

    @property
    def is_too_small(self) -> bool:
        """Whether the radius is known to be."""
        return self.advice is not None and self.advice.verdict is Verdict.TOO_SMALL

    @property
    def is_proved(self) -> bool:
        """At any other radius than the calibrated one, a proof is not about this decision."""
        advice = self.advice
        return advice is not None and advice.proved and advice.verdict is Verdict.CALIBRATED


@dataclass(frozen=True, eq=False)
class TermStudy:
    """All that a report says about one `Expectation` or `CVaR`."""

    name: str
    risk: float
    radius: float | None
    value: float | None
    exact: bool
    samples: Samples


@dataclass(frozen=True)
class Baseline:
    """The deterministic model that a decision's cost is compared with.

    Attributes:
        definition: Completes "Deterministic here means ...".
        objective: The best that was found, in the model's sense.
        reason: Why there is none.
    """

    definition: str
    objective: float | None = None
    bound: float | None = None
    is_optimal: bool = False
    reason: str = ""

    @classmethod
    def ended(
        cls,
        definition: str,
        status: str,
        objective: float | None,
        bound: float | None = None,
        time_limit: float | None = None,
    ) -> "Baseline":
        """From how its solve ended, with the status of a `Result`."""
        if objective is not None:
            return cls(definition, objective, bound, status == "optimal")
        if status in ("infeasible", "unbounded"):
            return cls(definition, reason=f"that model is {status}")
        within = "" if time_limit is None else f" within {time_limit:g} s"
        return cls(definition, reason=f"that model was not solved{within}")


@dataclass(frozen=True, eq=False)
class Study:
    """All that a report says about one solve. Objective and bound are in the model's sense."""

    status: str
    message: str
    method: str
    maximize: bool
    objective: float | None
    bound: float | None
    gap: float | None
    constraints: tuple[ConstraintStudy, ...]
    notes: tuple[str, ...] = ()
    approximation: bool = False  # Whether the status, bound and gap are a convex approximation's.
    terms: tuple[TermStudy, ...] = ()
    variables: Sequence[tuple[str, Any]] = ()  # The user's own, each with its number or array.
    baseline: Baseline | None = None  # None if it was not asked for.
    held_out: tuple[Samples, ...] = ()  # Those that the constraints were `tested` on.
    is_priced: bool = True  # Whether the objective was optimised, which `least_risk` does not do.

    @property
    def has_decision(self) -> bool:
        return self.status in ("optimal", "feasible")

    def unproved(self) -> "Study":
        """With no confidence called proved."""
        constraints = tuple(
            replace(c, advice=replace(own, proved=False))
            if (own := c.advice) is not None and own.proved
            else c
            for c in self.constraints
        )
        message = self.message.replace(PROVED, "its confidence is not proved.")
        return replace(self, constraints=constraints, message=message)
