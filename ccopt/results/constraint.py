"""What a solve says about one chance constraint."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ccopt.data.errors import InputError
from ccopt.data.labels import index_of
from ccopt.postsolve.groups import check_one_order, split_off_labels
from ccopt.postsolve.validation import Validation, validate

if TYPE_CHECKING:
    from ccopt.data.arrays import Floats
    from ccopt.geometry.events import LinearEvent
    from ccopt.program.chance import Chance
    from ccopt.reports.records import ModelAdvice
    from ccopt.results.adviser import Adviser


@dataclass(frozen=True, eq=False)
class ConstraintResult:
    """One chance constraint at the returned decision. Without a decision, its risks are None.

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
    _rows: Chance = field(repr=False)
    _duals: Floats | None = field(repr=False)
    _adviser: Adviser = field(repr=False)
    _position: int = field(repr=False)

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
        names, duals = (self._rows.written or self._rows.rows).names, self._duals
        return dict(zip(names, self._rows.by_written_row(duals).tolist(), strict=True))

    @property
    def duals_of(self) -> str:
        """The model whose sensitivities the duals are."""
        method = self._adviser.settings.method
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
        """The decision's failure rates on new samples, as from `ccopt.validate`."""
        if self.event is None:
            raise InputError(
                f"There is no decision to validate for {self.name}. See `result.message`."
            )
        data, by = split_off_labels(samples, by)
        observed = self._rows.samples.like(data, weights)
        check_one_order(by, [index_of(part) for part in self._rows.samples.split(data) or ()])
        return validate(self.event, observed, by=by, confidence=confidence, independent=independent)

    def __str__(self) -> str:
        if self.radius is None:
            return f"{self.name}: risk {self.risk:.4g} allowed, no radius was calibrated"
        calibrated = (
            " (calibrated)" if self._adviser.program.chances[self._position].asked.is_auto else ""
        )
        text = f"{self.name}: risk {self.risk:.4g} allowed, radius {self.radius:.4g}{calibrated}"
        if self.event is None:
            return text
        return f"{text}; worst case {self.worst_case_risk:.4g}, empirical {self.empirical_risk:.4g}"
