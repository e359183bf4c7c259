"""Keeps a caller's array for later: as a copy, or with a checksum if it is too large to double."""

import numpy as np

from ccopt.data.arrays import Floats, chunks

SNAPSHOT_ENTRIES = 2**22  # 32 MB.
_ROUNDING = 1e-12  # Another machine, or another number of threads, sums in another order.


def is_large(array: Floats) -> bool:
    return array.size > SNAPSHOT_ENTRIES


def snapshot(array: Floats) -> Floats:
    """A copy that the caller's later edits cannot reach, unless it is too large to double."""
    return array if is_large(array) else array.copy()


class Checksum:
    """Randomly weighted sums of an array's blocks, from one pass at the speed of memory."""

    def __init__(self, array: Floats) -> None:
        self._array, table = array, array.reshape(len(array), -1)
        parts, rng = list(chunks(*table.shape)), np.random.default_rng(0)
        left, right = rng.uniform(-1, 1, parts[0].stop), rng.uniform(0.5, 1, table.shape[1])
        self.sums, self.is_finite = np.empty(len(parts)), True
        with np.errstate(all="ignore"):
            for k, part in enumerate(parts):
                own = left[: part.stop - part.start]
                self.sums[k] = own @ table[part] @ right
                if not np.isfinite(self.sums[k]):
                    self.is_finite = False
                    self.sums[k] = own @ np.arctan(np.nan_to_num(table[part])) @ right

    def has_changed(self) -> bool:
        gaps = np.abs(Checksum(self._array).sums - self.sums)
        return bool(gaps.max() > _ROUNDING * np.abs(self.sums).max())
