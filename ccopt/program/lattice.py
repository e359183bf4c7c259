"""Linear functions of integers alone, whose values are evenly spaced."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.program.host import Host
from ccopt.program.rows import UncertainRows

_FINEST = 10_000  # Steps in the largest coefficient. A finer lattice is no better than none.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Lattice:
    """The numbers `offset + step * k` for whole k."""

    offset: float
    step: float

    @staticmethod
    def of(factors: Floats, integer: Mask, offset: float) -> "Lattice | None":
        """One that holds `factors @ x + offset`, if all the entries of x that count are whole."""
        used = factors != 0
        if not used.any() or not integer[used].all():
            return None
        sizes, parts = np.unique(np.abs(factors[used])), 1
        for ratio in (sizes / sizes[-1]).tolist():
            fraction = Fraction(ratio).limit_denominator(_FINEST)
            parts = math.lcm(parts, fraction.denominator)
            if parts > _FINEST or not math.isclose(fraction, ratio, rel_tol=_ROUNDING):
                return None
        return Lattice(float(offset), float(sizes[-1]) / parts)

    @staticmethod
    def of_cost(host: Host) -> "Lattice | None":
        is_linear = host.quadratic is None
        return Lattice.of(host.cost, host.integer, host.offset) if is_linear else None

    @staticmethod
    def of_limits(rows: UncertainRows, integer: Mask) -> "list[Lattice] | None":
        """That of each row's b(x), if every row has one."""
        matrix, lattices = rows.rhs_matrix, []
        for start, end, offset in zip(
            matrix.indptr[:-1], matrix.indptr[1:], rows.rhs_offset, strict=True
        ):
            lattice = Lattice.of(matrix.data[start:end], integer[matrix.indices[start:end]], offset)
            if lattice is None:
                return None
            lattices.append(lattice)
        return lattices

    def ceil(self, values: Floats | float) -> Floats:
        """The nearest points that are no lower."""
        return np.asarray(self.offset + self.step * np.ceil((values - self.offset) / self.step))

    def between(self, low: float, high: float) -> Floats:
        """The points from `ceil(low)` up to `ceil(high)`."""
        first, last = (math.ceil((end - self.offset) / self.step) for end in (low, high))
        return self.offset + self.step * np.arange(first, max(first, last) + 1.0)
