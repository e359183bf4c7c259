"""Pruning the tree of groups of an `AggregatedCVaR`, to carry it over to other samples.

Group 0 holds the dropped samples and group 1 is the root. A parent comes before its children.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class PartitionTree:
    parents: Ints
    leaves: Ints  # Each sample's group.
    kept: Ints  # The old numbers of the first groups. The others are new leaves.
    masses: Floats
    means: Floats


def pruned(
    parents: Ints, wanted: Ints, leaves: Ints, prices: Floats, values: Floats
) -> PartitionTree:
    """The tree of the `wanted` groups that still have samples, given each sample's old leaf."""
    count = len(parents)
    owners = parents.copy()  # Will be each group's nearest wanted ancestor, or itself.
    owners[wanted] = wanted
    owners[:2] = 0, 1
    while not np.array_equal(owners, above := owners[owners]):
        owners = above
    leaves = np.where(prices > 0, np.maximum(owners[leaves], 1), 0)
    members = csr_array((prices, (leaves, np.arange(len(leaves)))), (count, len(leaves)))
    own = np.column_stack([members @ values, members.sum(axis=1)])
    totals, parents = own.copy(), owners[parents]
    for group in np.flatnonzero(owners == np.arange(count))[:1:-1]:
        totals[parents[group]] += totals[group]
    totals[0] = 1.0
    kept = np.flatnonzero(totals[:, -1] > 0)
    # Where a group has children, its other samples need a leaf of their own.
    mixed = np.intersect1d(parents[kept[2:]], np.flatnonzero(own[:, -1] > 0))
    numbers = np.zeros(count, dtype=np.intp)
    numbers[kept] = np.arange(len(kept))
    homes = numbers.copy()
    homes[mixed] = len(kept) + np.arange(len(mixed))
    totals = np.concatenate([totals[kept], own[mixed]])
    return PartitionTree(
        numbers[np.concatenate([parents[kept], mixed])],
        homes[leaves],
        kept,
        totals[:, -1],
        totals[:, :-1] / totals[:, -1:],
    )
