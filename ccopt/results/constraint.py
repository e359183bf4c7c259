"""What a solve says about one chance constraint."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING, Any

from ccopt.data.errors import InputError
from ccopt.data.labels import index_of
from ccopt.geometry.events import distinct
from ccopt.postsolve.groups import check_one_order, split_off_labels
from ccopt.postsolve.validation import Validation
from ccopt.program import parts
from ccopt.reports.records import Basis, RowRisk
from ccopt.results.balls import final_ball
from ccopt.results.validation import validate_rows

if TYPE_CHECKING:
    from ccopt.data.arrays import Floats
    from ccopt.data.ball import Wasserstein
    from ccopt.geometry.events import LinearEvent
    from ccopt.program.chance import Chance
    from ccopt.reports.records import ModelAdvice
    from ccopt.results.adviser import Adviser
    from ccopt.results.audit import Finding


@dataclass(frozen=True, eq=False)
class ConstraintResult:
    """One chance constraint at the returned decision. Without a decision, its risks are None.

    With `joint=False` each of the two risks is that of its worst row, and `by_row` has them all.

    Attributes:
        risk: The risk that was allowed.
        radius: As given or as calibrated. None if calibration found none.
        worst_case_risk: The largest probability of failure over the ball.
        empirical_risk: The share of the samples that fail. The decision was fitted to them, so
            this understates the true risk: see `advice` and `validate`.
        event: The safe set at the decision.
    """

    name: str
    risk: float
    radius: float | None
    worst_case_risk: float | None
    empirical_risk: float | None
    event: LinearEvent | None = field(repr=False)
    _chance: Chance = field(repr=False)
    _finding: Finding | None = field(repr=False)
    _duals: Floats | None = field(repr=False)
    _adviser: Adviser = field(repr=False)
    _position: int = field(repr=False)

    @property
    def joint(self) -> bool:
        return self._chance.parts is None

    @property
    def ball(self) -> Wasserstein:
        """With the final radius and support. It is still "auto" if calibration found no radius."""
        return final_ball(self._chance)

    @cached_property
    def by_row(self) -> dict[str, RowRisk] | None:
        """By row name, the risks of that row alone. None without a decision."""
        chance, finding = self._chance, self._finding
        if finding is None:
            return None
        risks = zip(
            finding.worst_case_risks.tolist(), finding.empirical_risks.tolist(), strict=True
        )
        if chance.parts is not None:
            return dict(zip(distinct(chance.parts.names), starmap(RowRisk, risks), strict=True))
        chance, event = replace(chance, parts=chance.user_rows), finding.event
        each = (parts.risks(chance, own) for own in parts.distances(chance, event.A, event.b))
        return dict(zip(distinct(chance.user_rows.names), starmap(RowRisk, each), strict=True))

    @property
    def regularizer(self) -> float | None:
        """What the ball adds to the empirical risk."""
        if self.worst_case_risk is None or self.empirical_risk is None:
            return None
        return self.worst_case_risk - self.empirical_risk

    @property
    def duals(self) -> dict[str, float] | None:
        """By row name, the change in the objective per unit by which that row is loosened.

        So they are at most 0 when minimising and at least 0 when maximising. `duals_of` says which
        model they belong to. None without a decision, or where the solver gives none.
        """
        if self._duals is None:
            return None
        names, duals = distinct((self._chance.written or self._chance.rows).names), self._duals
        return dict(zip(names, self._chance.by_written_row(duals).tolist(), strict=True))

    @property
    def duals_of(self) -> str:
        """The model whose sensitivities the duals are."""
        method, own = self._adviser.settings.method, self._adviser.own
        if own is not None and own.basis is Basis.HOLDOUT:
            return "the final convex model of the fit on the first half of the samples"
        if method.is_approximation and not self._adviser.program.host.integer.any():
            return f"the {method.name} approximation"
        return "the final convex model, with integers and the choice of failing samples fixed"

    @property
    def advice(self) -> ModelAdvice:
        """The recommended radius. After a solve at a numeric radius, the first use re-solves."""
        return self._adviser.advice(self._position)

    def validate(
        self,
        samples: Any,
        *,
        by: Any = None,
        weights: Any = None,
        confidence: float = 0.95,
        independent: bool = False,
    ) -> Validation:
        """The decision's failure rates on new samples, as from `ccopt.validate`.

        With `joint=False` the leading figures are the worst row's, which is what `risk` limits.
        """
        if self.event is None:
            raise InputError(
                f"There is no decision to validate for {self.name}. See `result.message`."
            )
        for source in self._chance.samples.sources:
            if source.derived:
                raise InputError(
                    f"{self.name} cannot be validated on new samples, because those of "
                    f"{source.name} were computed from other data. {source.derived}"
                )
        data, by = split_off_labels(samples, by)
        observed = self._chance.samples.like(data, weights)
        check_one_order(by, [index_of(part) for part in self._chance.samples.split(data) or ()])
        return validate_rows(
            self._chance, self.event, observed, by, confidence=confidence, independent=independent
        )

    def __str__(self) -> str:
        if self.radius is None:
            return f"{self.name}: risk {self.risk:.4g} allowed, no radius was calibrated"
        origin = " (tracked)" * (self._position in self._adviser.tracked)
        if self._adviser.program.chances[self._position].asked.is_auto:
            origin = " (calibrated)"
        each = "" if self.joint else f" in each of {len(self._chance.spans)} rows"
        text = f"{self.name}: risk {self.risk:.4g} allowed{each}, radius {self.radius:.4g}{origin}"
        if self.event is None:
            return text
        risks = f"worst case {self.worst_case_risk:.4g}, empirical {self.empirical_risk:.4g}"
        return f"{text}; {risks}{'' if self.joint else ' at most'}"
