"""The back-off that makes rows `A @ ξ <= b` just keep a risk: b + shift × each row's deviation.

One shift serves all the rows, and is found by root finding on the exact constraint. A common
distance would not do: it would move a narrow row far beyond its samples.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.geometry.ambiguity import AmbiguitySet
from ccopt.geometry.kernel import Losses
from ccopt.geometry.shortfall import least_shift

_ALIKE = 1.001  # Rows whose deviations per unit of norm are this close need no root finding.
_ACCURACY = 1e-5  # Of the shift.


@dataclass(frozen=True, eq=False)
class Backoff:
    """Rows with the least limits of that form at which the chance constraint holds."""

    A: Floats
    b: Floats  # With the back-off.
    shift: float  # In deviations. It is negative if there was room to spare.
    deviations: Floats  # 0 for the rows that were left alone.
    caps: Floats  # No row gains from a higher limit.

    @staticmethod
    def of(ball: AmbiguitySet, A: Floats, b: Floats, live: Mask, risk: float) -> "Backoff":
        """Only the `live` rows count, and move."""
        deviations, caps = np.zeros(len(b)), np.full(len(b), np.inf)
        if not live.any():
            return Backoff(A, b, 0.0, deviations, caps)
        own, norms = A[live], ball.norms(A[live])
        losses, reach = Losses.of(ball.samples, own), ball.tail_shift(risk) * norms
        sizes = np.maximum(losses.deviations, 1e-6 * reach)
        tops = losses.means + losses.scores.max(axis=1) * losses.deviations
        tops += np.maximum(reach, sizes)
        tops = np.maximum(np.minimum(tops, ball.highest(own)) if ball.support else tops, b[live])

        @cache
        def shortfall(shift: float) -> float:
            return least_shift(ball, own, np.minimum(b[live] + shift * sizes, tops), risk)

        low, high = np.sort(shortfall(0.0) * norms / sizes)[[0, -1]]
        shift = high
        if not (np.isfinite(low) and np.isfinite(high)):
            shift = 0.0
        elif (sizes / norms).max() > _ALIKE * (sizes / norms).min():
            if shortfall(high) > 0:  # Some rows have stopped at their caps.
                high = max(high, ((tops - b[live]) / sizes).max())
            shift = high if shortfall(high) >= 0 else low
            if shortfall(high) < 0 < shortfall(low):
                shift = _root(shortfall, low, high)
                shift = (
                    shift if shift * shortfall(0.0) > 0 else np.copysign(_ACCURACY, shortfall(0.0))
                )
        deviations[live], caps[live] = sizes, tops
        return Backoff(A, np.minimum(b + shift * deviations, caps), float(shift), deviations, caps)


def _root(shortfall: Callable[[float], float], low: float, high: float) -> float:
    """On a logarithmic scale far from 0: a row without spread puts an end as far out as 1e300."""
    from scipy.optimize import brentq

    def shift_at(place: float) -> float:
        return float(np.clip(np.sinh(place), low, high))

    ends = np.arcsinh(low) - _ACCURACY, np.arcsinh(high) + _ACCURACY
    return shift_at(brentq(lambda place: shortfall(shift_at(place)), *ends, xtol=_ACCURACY))
