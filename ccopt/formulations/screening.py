"""Which (sample, row) pairs a policy's rows get, on a solver that starts afresh in each round.

A row with m terms can turn in m directions, and takes about as many samples to pin. An interior
point pays little for these rows, and much for each round, so they are added many at a time, and a
later model begins with those that earlier ones needed.
"""

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.chance import Chance

_FEWEST_ROWS, _FEWEST_TERMS = 16, 2  # The terms are by row, on average.
# Fewer rounds against larger ones, as measured by `benchmarks.policies`.
_MARGIN = 0.08  # In magnitudes.
_OPENING = 0.3  # The share of the deepest row's depth at which another stands out.


def has_policies(chance: Chance) -> bool:
    """Whether it has many rows that turn with the decision."""
    count = chance.size
    return count >= _FEWEST_ROWS and len(chance.rows.term_row) >= _FEWEST_TERMS * count


class Screening:
    def __init__(self, chance: Chance) -> None:
        self._size, self._counts = chance.size, chance.rows.term_counts
        self._pairs = np.zeros(0, dtype=np.intp)

    def choose(
        self, samples: Ints, rows: Ints, depths: Floats, *, ahead: bool, every_row: bool
    ) -> Mask:
        """Of the pairs that fail: each row's deepest, and those that were chosen before.

        Args:
            depths: How far each sample is past each row, in the row's magnitudes.
            ahead: Whether to take pairs that nearly fail too.
            every_row: If not, a row that no model has needed yet must stand out. Most never bind,
                and each would tie its decisions together.
        """
        depths = depths + ahead * (_MARGIN / 4 if every_row else _MARGIN)
        keys, deepest = samples[:, None] * self._size + rows, depths.max(axis=0)
        is_open = np.isin(rows, self._pairs % self._size) | (deepest >= _OPENING * deepest.max())
        is_open[depths.argmax(axis=1)] = True
        chosen = (depths >= 0) & (is_open | every_row)
        ranks = (-depths).argsort(axis=0).argsort(axis=0)
        chosen[chosen] = (
            np.isin(keys[chosen], self._pairs) | (ranks < 3 + self._counts[rows] / 2)[chosen]
        )
        self._pairs = np.union1d(self._pairs, keys[chosen])
        return np.asarray(chosen)
