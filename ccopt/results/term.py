"""What a solve says about one `Expectation` or `CVaR`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ccopt.data.ball import Wasserstein
from ccopt.program.chance import Chance
from ccopt.program.measures import RiskMeasure
from ccopt.program.program import Decision
from ccopt.results.balls import final_ball

NAMES_SHOWN = 3


@dataclass(frozen=True, eq=False)
class TermResult:
    """An `Expectation` or `CVaR` at the returned decision.

    Attributes:
        value: Recomputed from the decision. None without one.
        risk: The share of the outcomes that it averages: 1 for an expectation.
        radius: None if it shares a ball for which calibration found none.
        exact: Whether `value` is the worst case itself. If not, it is a bound on the safe side.
    """

    name: str
    value: float | None
    risk: float
    radius: float | None
    exact: bool
    _loss: Chance = field(repr=False)

    @staticmethod
    def of(measure: RiskMeasure, decision: Decision | None) -> "TermResult":
        loss, value = measure.loss, None
        if decision is not None:
            value = measure.sign * float(decision.x[measure.columns].sum()) + 0.0
        radius = None if loss.asked.is_auto else loss.ball.radius
        return TermResult(loss.name, value, loss.risk, radius, measure.is_exact, loss)

    @property
    def ball(self) -> Wasserstein:
        """With the final radius and support."""
        return final_ball(self._loss)

    def __str__(self) -> str:
        kind = "mean" if self.risk == 1 else f"mean of the worst {self.risk:.4g}"
        where = "no radius was calibrated" if self.radius is None else f"radius {self.radius:.4g}"
        value = (
            "" if self.value is None else f"; {'' if self.exact else 'safe bound '}{self.value:.8g}"
        )
        return f"{self.name}: {kind}, {where}{value}"


def bounds_caveat(terms: Sequence[TermResult]) -> list[str]:
    """What has to be said where a safe bound stood for a term."""
    if not (names := [term.name for term in terms if not term.exact]):
        return []
    more = f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
    return [
        f"A safe upper bound stands for {', '.join(names[:NAMES_SHOWN])}{more}. The status, "
        "objective and bound concern the model with that bound; the true worst case may be lower. "
        "A sum of up to six maxima is exact: write `pos(e) + pos(-e)` and the like as one."
    ]
