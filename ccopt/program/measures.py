"""`Expectation` and `CVaR`: the worst mean of a loss, or of its tail, as a column of the host."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.program.chance import Chance
from ccopt.program.rows import UncertainRows


@dataclass(frozen=True, eq=False)
class RiskMeasure:
    """The largest mean, over a ball, of the worst `loss.risk` share of a sum of maxima.

    Each row of `loss` is a piece `a_k(x) @ ξ - b_k(x)` of one maximum. An expectation has risk 1.
    The host's `column` is at least this measure, and equal to it if the measure `is_affine`.

    Attributes:
        maxima: The maximum that each piece belongs to, in increasing order from 0.
        squares: Rows whose squares add to the loss of an expectation at radius 0.
        squares_column: At least the mean of those. The measure is then the sum of both columns.
        shares: The key of the chance constraint whose ball this is, radius included.
        sign: -1 where the user's term is the plain mean of a concave gain, and this its negative.
    """

    loss: Chance
    maxima: Ints
    column: int
    squares: UncertainRows | None = None
    squares_column: int = -1
    shares: str | None = None
    sign: float = 1.0

    @property
    def columns(self) -> list[int]:
        """Those whose sum stands for the measure."""
        return [self.column] if self.squares is None else [self.column, self.squares_column]

    @cached_property
    def starts(self) -> Ints:
        """Each maximum's first piece."""
        return np.flatnonzero(np.diff(self.maxima, prepend=-1))

    @property
    def is_affine(self) -> bool:
        """Whether the column stands for the plain mean of an affine loss."""
        loss = self.loss
        return loss.size == 1 and loss.risk == 1 and loss.ball.radius == 0

    @property
    def is_sum(self) -> bool:
        return bool(self.maxima[-1] > 0)

    @cached_property
    def is_separable(self) -> bool:
        """Whether no two maxima share a coordinate that can move."""
        moving = (self.loss.rows.reference > 0) & (self.loss.ball.scales > 0)
        return bool(np.logical_or.reduceat(moving, self.starts).sum(axis=0).max() <= 1)

    @property
    def is_lipschitz(self) -> bool:
        """Whether the ball is taken to add its radius times the loss's slope, support or not."""
        ball = self.loss.ball
        if ball.radius == 0 or (ball.support is None and (ball.p == 1 or self.loss.size == 1)):
            return True
        has_own_costs = ball.is_separable or (ball.support is None and ball.p == ball.norm)
        return self.is_sum and not (has_own_costs and self.is_separable)

    @property
    def is_exact(self) -> bool:
        """If not, a safe bound from above stands for the measure."""
        ball = self.loss.ball
        if not (self.is_sum and self.is_lipschitz and ball.radius):
            return True
        return ball.p == 1 and ball.support is None and (ball.norm == 1 or self.is_separable)

    def slope(self, A: Floats) -> float:
        """How fast the loss can rise. That of a sum is bounded coordinate by coordinate."""
        if self.is_sum:
            sums = [np.maximum.reduceat(sign * A, self.starts).sum(axis=0) for sign in (1, -1)]
            A = np.max(sums, axis=0)[None]
        return float(self.loss.ball.norms(A).max())

    def losses(self, x: Floats, points: Floats) -> Floats:
        """The loss at each outcome, squares included."""
        A, b = self.loss.rows.at(x)
        losses = np.maximum.reduceat(points @ A.T - b, self.starts, axis=1).sum(axis=1)
        if self.squares is not None:
            A, b = self.squares.at(x)
            losses += ((points @ A.T - b) ** 2).sum(axis=1)
        return losses

    def in_units(self, sizes: Floats) -> "RiskMeasure":
        """The measure over x / sizes, in units of its own column."""
        rows = self.loss.rows.in_units(sizes).times(1 / sizes[self.column])
        return replace(self, loss=replace(self.loss, rows=rows))

    def as_limit(self) -> Chance:
        """Rows that compare each piece with the column, from which to guess the columns' sizes."""
        rows = self.loss.rows
        return replace(self.loss, rows=rows.plus_columns(np.full(self.loss.size, self.column)))
