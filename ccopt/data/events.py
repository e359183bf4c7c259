"""Safe sets, and the distance from samples to failure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, as_floats, chunks
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import InputError, SampleError
from ccopt.data.samples import Samples


def dual_norms(A: Floats, ball: Wasserstein, samples: Samples) -> Floats:
    """How fast each row of `A @ z` can change per unit of distance in the ball."""
    if ball.scale is not None:
        A = A * ball.scales(samples.dimension, samples.labels)
    return np.linalg.norm(A, ball.dual_norm, axis=1)


def nearest_rows(A: Floats, b: Floats, norms: Floats, values: Floats) -> tuple[Floats, Ints]:
    """For each sample z, the least `(b - A @ z) / norms` over the rows, and the row that has it.

    A row of norm 0 cannot be reached: it is infinitely far if it holds, and -inf if it fails.
    """
    distances = np.empty(len(values))
    rows = np.zeros(len(values), dtype=np.intp)
    certain = norms == 0
    divisor = np.where(certain, 1.0, norms)
    for part in chunks(len(values), len(A)):
        slack = values[part] @ A.T
        np.subtract(b if b.ndim == 1 else b[part], slack, out=slack)
        slack /= divisor
        if certain.any():
            slack[:, certain] = np.where(slack[:, certain] >= 0, np.inf, -np.inf)
        if len(A) == 1:
            distances[part] = slack[:, 0]
        else:
            rows[part] = slack.argmin(axis=1)
            distances[part] = slack[np.arange(len(slack)), rows[part]]
    return distances, rows


class LinearEvent:
    """The safe set `{z : A @ z <= b}`. A `b` of shape (samples, rows) differs by sample."""

    def __init__(self, A: Any, b: Any, *, names: Sequence[str] | None = None) -> None:
        self.A = np.atleast_2d(as_floats(A, "A"))
        self.b = np.atleast_1d(as_floats(b, "b"))
        if self.b.shape[-1] != len(self.A):
            raise InputError(f"A has {len(self.A)} rows, but b has shape {self.b.shape}.")
        self.names = tuple(names or (f"row {k}" for k in range(len(self.A))))

    def distances(self, samples: Samples, ball: Wasserstein) -> tuple[Floats, Ints]:
        """Each sample's signed distance to failure, and its nearest row."""
        if samples.dimension != self.A.shape[1]:
            raise SampleError(
                f"The event has {self.A.shape[1]} coordinates, but the samples have shape "
                f"{samples.values.shape}. Rows are samples."
            )
        return nearest_rows(self.A, self.b, dual_norms(self.A, ball, samples), samples.values)
