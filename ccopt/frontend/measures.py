"""`Expectation` and `CVaR`, from the user's arguments and read loss to a `RiskMeasure`."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from ccopt.data.arrays import Ints, as_number
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import CcoptWarning, InputError, ModelError
from ccopt.data.parameters import is_parameter, present_value
from ccopt.data.samples import Samples
from ccopt.frontend.rows import Heading, check_finite
from ccopt.program.chance import Chance
from ccopt.program.measures import RiskMeasure
from ccopt.program.rows import UncertainRows


def check_tail_share(value: Any, warned: set[float] | None = None) -> float:
    """The `risk` of a CVaR. `warned` gathers those that look like a level, so each warns once."""
    name = f"risk, the parameter {value}," if is_parameter(value) else "risk"
    risk = as_number(present_value(value, "risk"), name)
    if not 0 < risk <= 1:
        remedy = (
            "For the worst outcome, keep a variable above the loss in a ChanceConstraint at risk=0"
            if risk == 0
            else "Write the worst 5% as 0.05"
        )
        raise InputError(f"{name} is {risk:g}, but a CVaR's is above 0 and at most 1. {remedy}.")
    warned = set() if warned is None else warned
    if 0.5 < risk < 1 and risk not in warned:
        warned.add(risk)
        warnings.warn(
            f"risk={risk:g} takes the mean of the worst {risk:.0%} of outcomes. For the CVaR at "
            f"the {risk:.0%} level, write risk={1 - risk:.6g}.",
            CcoptWarning,
            stacklevel=3,
        )
    return risk


def check_own_ball(ball: Any) -> Wasserstein:
    """The `ball=` of a term, unless it is a chance constraint. None is the samples themselves."""
    if not isinstance(ball, Wasserstein | None):
        raise InputError(
            f"ball is {ball!r:.80}, but must be a Wasserstein, or a ChanceConstraint whose ball to "
            "share. Write ccopt.Wasserstein(radius=...), or leave it out for the samples alone."
        )
    if ball is not None and ball.is_auto:
        raise InputError(
            'An Expectation or a CVaR has no rate of failure to calibrate an "auto" radius on. '
            "Give Wasserstein(radius=...), or `ball=` a ChanceConstraint to share its radius."
        )
    return ball or Wasserstein(0)


def check_covered(name: str, own: Iterable[Any], host: str, theirs: Collection[Any]) -> None:
    """A shared ball is over the constraint's `Uncertain`s, and the loss is read over those."""
    known = set(map(id, theirs))
    if others := [uncertain for uncertain in own if id(uncertain) not in known]:
        raise ModelError(
            f"{name} shares the ball of {host}, but holds {others[0].samples.sources[0].name}, "
            "which that constraint does not. Give it a ball of its own, Wasserstein(radius=...)."
        )


def unshared_error(name: str, host: str) -> ModelError:
    return ModelError(
        f"{name} shares the ball of the chance constraint {host}, which is not in the model. Add "
        "that constraint, or give the term a ball of its own, Wasserstein(radius=...)."
    )


def not_convex_error(name: str, cause: str) -> ModelError:
    return ModelError(
        f"{name} cannot be reformulated: {cause}. A loss may sum terms that are affine in the "
        "uncertainty, maxima and absolute values of those, and their squares. For the plain "
        "mean of any other function, average it over the samples yourself, as in "
        "`sum(log(1 + samples @ x)) / len(samples)`."
    )


def wrong_side_error(name: str, place: str, *, is_concave: bool = False) -> ModelError:
    if is_concave:
        return ModelError(
            f"{name} is concave, so {place} is not convex: it can only be maximised or bounded "
            "from below. A loss may add maxima, absolute values and squares, and subtract minima."
        )
    return ModelError(
        f"{name} is convex, so {place} is not: the term can be minimised or bounded from above, "
        "but not maximised or bounded from below. For the worst case of a gain, write "
        "`-Expectation(-gain, ...)` or `-CVaR(-gain, ...)`. A factor of the term must be known "
        "to be at least 0."
    )


def nested_error(name: str, place: str) -> ModelError:
    return ModelError(
        f"{name} appears inside {place}, but belongs in the objective or an ordinary constraint. "
        "Tie a variable to it there, and use that variable here: with `==` for the plain mean of "
        "an affine loss, and else from above, which is right where a larger value never helps."
    )


@dataclass(frozen=True)
class TermHeading:
    """What a term is, apart from its loss. It holds no parameter.

    Attributes:
        risk: 1 for an expectation.
        ball: Its own, or the lowered constraint that it shares.
        sign: -1 where the term is minus the measure of the loss that was read.
    """

    name: str
    key: str
    risk: float
    ball: Wasserstein | Chance
    sign: float = 1.0

    def measure(
        self,
        samples: Samples,
        pieces: UncertainRows,
        maxima: Ints,
        column: int,
        squares: UncertainRows | None = None,
        squares_column: int = -1,
    ) -> RiskMeasure:
        """With a shared ball, `samples` and the rows are over that constraint's quantities."""
        for rows in (pieces, squares or pieces):
            check_finite(rows, self.name, "Correct the data.")
        if isinstance(ball := self.ball, Chance):
            loss = Chance(self.name, self.key, self.risk, ball.asked, ball.samples, pieces)
        else:
            loss = Heading(self.name, self.key, self.risk, ball).chance(samples, pieces)
        if squares is not None and not (self.risk == 1 and loss.asked.radius == 0):
            raise ModelError(
                f"{self.name} holds a square of the uncertainty, which only an Expectation over "
                "the samples themselves can. Move the squares to an Expectation of their own, "
                "without a ball, or use `abs` in their place."
            )
        shares = ball.key if isinstance(ball, Chance) else None
        return RiskMeasure(loss, maxima, column, squares, squares_column, shares, self.sign)
