"""The quantile strengthening of constant rows (Ho-Nguyen, Kılınç-Karzan, Küçükyavuz and Lee).

Row k needs rows only at the samples beyond q_k, the (1 - ε)-quantile of `a_k @ ξ`. One more row
stands for all the others. The feasible decisions are the same.
"""

from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.tail import Tail
from ccopt.program.affine import Affine


def tail_pairs(tails: list[Tail]) -> tuple[Ints, Ints, Floats]:
    """The sample, the row and `a @ ξ` of every pair that lies beyond its row's quantile."""
    return (
        np.concatenate([tail.samples[: tail.whole] for tail in tails]),
        np.repeat(np.arange(len(tails)), [tail.whole for tail in tails]),
        -np.concatenate([tail.distances[: tail.whole] for tail in tails]),
    )


def require_quantiles(
    sample_rows: SampleRows, tails: list[Tail], level: int, row_norms: Floats, bonus: Any = 0.0
) -> None:
    """`b_k - q_k >= N_k t`, which stands for all the samples within each row's quantile q_k.

    Nothing is lost, as the best level t is itself a quantile of the distances.
    """
    surplus = sample_rows.surplus(np.arange(len(tails)), -np.array([tail.beyond for tail in tails]))
    sample_rows.model.require(surplus + bonus - Affine.of(np.full(len(tails), level), row_norms))
