"""Constraint screening: which (sample, row) pairs of a policy an interior point is given.

A *policy* here is many rows with several terms each. About m samples bind a row of m terms. An
interior point pays little for these rows, and much for each round, since it has no warm start. So
they are added many at a time, and a later model begins with those that earlier ones needed. This
affects only speed: separation goes on until no pair is violated.
"""

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.chance import Chance

_FEWEST_ROWS, _FEWEST_TERMS = 16, 2  # The terms are by row, on average.
# Fewer rounds against larger ones, as measured by `benchmarks.policies`.
_MARGIN = 0.08  # In magnitudes.
_NEW_ROW_SHARE = 0.3  # Of the worst violation: what a row needs to enter for the first time.


def has_policies(chance: Chance) -> bool:
    """Whether it has many rows, with several terms each."""
    count = chance.size
    return count >= _FEWEST_ROWS and len(chance.rows.term_row) >= _FEWEST_TERMS * count


class Screening:
    """Remembers the pairs that it has chosen for one constraint."""

    def __init__(self, chance: Chance) -> None:
        self._size, self._counts = chance.size, chance.rows.term_counts
        self._pairs = np.zeros(0, dtype=np.intp)

    def choose(
        self, samples: Ints, rows: Ints, violations: Floats, *, ahead: bool, every_row: bool
    ) -> Mask:
        """Of the pairs that fail: each row's worst, and those that were chosen before.

        Args:
            violations: How far each sample is past each row, in the row's magnitudes.
            ahead: Whether to take pairs that nearly fail too.
            every_row: If not, a row that no model has needed yet must be among the worst. Most
                never bind, and each would couple its decisions.
        """
        violations = violations + ahead * (_MARGIN / 4 if every_row else _MARGIN)
        keys, worst = samples[:, None] * self._size + rows, violations.max(axis=0)
        is_eligible = np.isin(rows, self._pairs % self._size) | (
            worst >= _NEW_ROW_SHARE * worst.max()
        )
        is_eligible[violations.argmax(axis=1)] = True
        chosen = (violations >= 0) & (is_eligible | every_row)
        ranks = (-violations).argsort(axis=0).argsort(axis=0)
        chosen[chosen] = (
            np.isin(keys[chosen], self._pairs) | (ranks < 3 + self._counts[rows] / 2)[chosen]
        )
        self._pairs = np.union1d(self._pairs, keys[chosen])
        return np.asarray(chosen)
