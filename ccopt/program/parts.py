"""A constraint's safe set `A @ ξ <= b`, judged part by part. A joint constraint is one part."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.data.samples import Samples, Source
from ccopt.data.support import Support
from ccopt.geometry.ambiguity import AmbiguitySet
from ccopt.geometry.slacks import least_distances
from ccopt.postsolve.curve import build_curve
from ccopt.program.chance import Chance


def can_fail(chance: Chance, A: Floats, b: Floats) -> Mask:
    """False for the rows that plainly hold on the whole support."""
    if chance.ball.support is None:
        return np.ones(len(b), dtype=bool)
    return np.asarray(chance.ball.highest(A) > b)


def narrowed(ball: AmbiguitySet, A: Floats) -> tuple[AmbiguitySet, Floats]:
    """The ball and the rows on just the coordinates that these use, if a box lets the rest go."""
    used, samples, support = np.flatnonzero(A.any(axis=0)), ball.samples, ball.support
    if support is None or not support.is_box or not 0 < 2 * len(used) <= samples.dimension:
        return ball, A
    box, source = Support.box(support.lower[used], support.upper[used]), Source("", used.shape)
    few = Samples(samples.values[:, used], samples.weights, (source,), support=box)
    return replace(ball, samples=few, scales=ball.scales[used]), A[:, used]


def margins(chance: Chance, A: Floats, b: Floats, which: Ints | None = None) -> Iterator[Floats]:
    """For each part, every sample's signed distance to the nearest row that `can_fail`.

    The moves ignore the support. So these are bounds from below, with the right signs.
    """
    values, norms = chance.samples.values, chance.ball.norms(A)
    b = np.where(can_fail(chance, A, b), b, np.inf)
    if chance.parts is None:
        yield least_distances(A, b, norms, values)
        return
    which = np.arange(len(chance.spans)) if which is None else which
    for chunk in chunks(len(which), len(values)):
        rows = chance.rows_of(which[chunk])
        block = b[rows, None] - A[rows] @ values.T
        fixed = norms[rows] == 0
        block /= np.where(fixed, 1.0, norms[rows])[:, None]
        block[fixed] = np.where(block[fixed] >= 0, np.inf, -np.inf)
        starts = np.flatnonzero(np.diff(chance.parts.of_row[rows], prepend=-1))
        for own in np.split(block, starts[1:]):
            yield own[0] if len(own) == 1 else own.min(axis=0)


def distances(chance: Chance, A: Floats, b: Floats, risk: float | None = None) -> Iterator[Floats]:
    """For each part, the true distances. Given a `risk`, those beyond its tail may be less."""
    if chance.ball.support is None:
        return margins(chance, A, b)
    each = ((*narrowed(chance.ball, A[span]), b[span]) for span in chance.spans)
    return (ball.distances(rows, limits, risk) for ball, rows, limits in each)


def broken(chance: Chance, A: Floats, b: Floats, which: Ints) -> Ints:
    """Those of the parts `which` that do not keep the risk."""
    ball, risk, spans = chance.ball, chance.risk, chance.spans
    doubtful = which[[not ball.keeps(own, risk) for own in margins(chance, A, b, which)]]
    if ball.support is None:
        return doubtful
    each = ((*narrowed(ball, A[spans[k]]), b[spans[k]]) for k in doubtful)
    return doubtful[[not own.holds(rows, limits, risk) for own, rows, limits in each]]


def tolerated_radius(chance: Chance, A: Floats, b: Floats) -> float:
    each = distances(chance, A, b, chance.risk)
    return min(chance.ball.tolerated_radius(own, chance.risk) for own in each)


def risks(chance: Chance, distances: Floats) -> tuple[float, float]:
    """The worst-case and the empirical risk that go with one part's distances."""
    ball, weights = chance.ball, chance.samples.weights
    curve = build_curve(distances, weights, ball.p, ball.radius if ball.is_counting else np.inf)
    return 1 - float(curve.probability(ball.radius)), 1 - curve.nominal_probability
