"""Positions for the nodes of a graph that has no coordinates.

Distances in the plane are fitted to those in hops, by stress majorization from a classical
scaling. A large graph keeps only its near pairs, and those with a few pivots.
"""

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components, shortest_path

from ccopt.data.arrays import Floats, Ints

_PAIRS = 250_000  # In one sweep, besides the near ones.
_LEAST_PIVOTS = 20
_SWEEPS = 60
_HUB = 30  # A node with more neighbours would make too many near pairs.


def layout(count: int, starts: Ints, ends: Ints) -> Floats:
    """Nodes by 2, in hops, and widest along the first axis. The same graph gives the same."""
    if count < 3:
        return np.c_[np.arange(count), np.zeros(count)]
    graph = _connected(count, starts, ends)
    pivots, hops = _pivots(graph, min(count, max(_PAIRS // count, _LEAST_PIVOTS)))
    squares = hops**2 - (hops**2).mean(axis=1, keepdims=True)
    squares -= squares.mean(axis=0)
    points = squares.T @ np.linalg.eigh(squares @ squares.T)[1][:, :-3:-1]
    points *= hops.max() / np.ptp(points[:, 0])
    # Nodes that are alike start at one point, and could not part.
    points += np.random.default_rng(0).normal(0, 0.2, points.shape)
    own, other, lengths, weights = _pairs(graph, pivots, hops)
    z, total = points @ [1, 1j], np.bincount(own, weights)
    for _ in range(_SWEEPS):
        anchors = z[other]
        apart = z[own] - anchors
        wanted = weights * (anchors + apart * (lengths / np.maximum(np.abs(apart), 1e-9)))
        z = (np.bincount(own, wanted.real) + 1j * np.bincount(own, wanted.imag)) / total
    z -= z.mean()
    z *= np.exp(-0.5j * np.angle((z**2).sum()))
    return np.c_[z.real, z.imag]


def _connected(count: int, starts: Ints, ends: Ints) -> csr_array:
    """Each island hangs on the rim of the largest, by an edge that is not drawn."""
    graph = csr_array((np.ones(len(starts)), (starts, ends)), (count, count))
    graph = csr_array((graph + graph.T) > 0, dtype=float)
    islands = connected_components(graph, directed=False)[1]
    firsts, main = np.unique(islands, return_index=True)[1], np.bincount(islands).argmax()
    hops = shortest_path(graph, indices=firsts[main])
    rim, others = np.where(islands == main, hops, -1).argmax(), np.delete(firsts, main)
    ties = csr_array((np.full(len(others), 2.0), (others, np.full(len(others), rim))), graph.shape)
    return csr_array(graph + ties + ties.T)


def _pivots(graph: csr_array, count: int) -> tuple[Ints, Floats]:
    """Nodes that lie far apart, and their distances to all."""
    if count == graph.shape[0]:
        return np.arange(count), shortest_path(graph, "D")
    pivots, hops, nearest = [], [], np.full(graph.shape[0], np.inf)
    for _ in range(count):
        pivots.append(nearest.argmax())
        hops.append(shortest_path(graph, "D", indices=pivots[-1]))
        nearest = np.minimum(nearest, hops[-1])
    return np.array(pivots), np.array(hops)


def _pairs(graph: csr_array, pivots: Ints, hops: Floats) -> tuple[Ints, Ints, Floats, Floats]:
    """A node, the one that it keeps its distance to, that distance and its weight."""
    count = graph.shape[0]
    # A pivot stands for those nodes around it that are within half of the distance.
    region, reach = hops.argmin(axis=0), hops.min(axis=0).astype(int)
    within = np.zeros((len(pivots), int(hops.max()) + 1))
    np.add.at(within, (region, reach), 1)
    pivot, own = np.nonzero(hops > 2)
    lengths = hops[pivot, own]
    weights = within.cumsum(axis=1)[pivot, (lengths // 2).astype(int)] / lengths**2
    edges = csr_array(graph == 1, dtype=float)
    through = edges * (np.diff(edges.indptr) <= _HUB)[:, None]
    near = ((edges @ through + graph) > 0).astype(float) * 2 - edges
    near = (near - near.multiply(eye_array(count))).tocoo()
    near.eliminate_zeros()
    ends = np.r_[own, near.row], np.r_[pivots[pivot], near.col]
    return *ends, np.r_[lengths, near.data], np.r_[weights, near.data**-2.0]
