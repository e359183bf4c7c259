"""The value of a `RiskMeasure` at a decision, by Yang and Gao's dual in one multiplier.

min over λ >= 0 of  λ ρ^p / ε + CVaR_ε( sup over η of [loss(η) - λ ‖η - ξ‖^p] )
"""

import math
from collections.abc import Callable

import numpy as np

from ccopt.data.arrays import Floats, chunks
from ccopt.geometry.ambiguity import PATH_WIDTH, AmbiguitySet
from ccopt.program.measures import RiskMeasure

_GAP = 1e-11  # Relative to what the ball adds.
_MOST_STEPS = 60

# From a multiplier: the dual's value there, and its slope.
Dual = Callable[[float], tuple[float, float]]
# From a multiplier: each piece's rise at each sample, and the length of that move to the power p.
Moves = Callable[[float], tuple[Floats, Floats]]


def worst_mean(measure: RiskMeasure, x: Floats) -> float:
    """Without the squares. Unless the measure `is_exact`, this is a bound from above."""
    loss, ball, starts = measure.loss, measure.loss.ball, measure.starts
    (A, b), values = loss.rows.at(x), ball.samples.values
    if measure.is_affine:
        return float(A[0] @ (ball.samples.masses @ values) - b[0])
    if measure.is_lipschitz:
        pieces = (values[part] @ A.T - b for part in chunks(len(values), len(A)))
        losses = np.concatenate(
            [np.maximum.reduceat(v, starts, axis=1).sum(axis=1) for v in pieces]
        )
        premium = ball.tail_shift(loss.risk) * measure.slope(A)
        return _tail_mean(measure, losses, 0 * losses)[0] + premium
    dual = _dual(measure, A, values @ A.T - b)
    steepest = measure.slope(A)
    if ball.p == math.inf or steepest == 0:
        return dual(0.0)[0]
    highest = steepest / (ball.p * ball.tail_shift(loss.risk) ** (ball.p - 1))
    lowest = float(ball.escape_rates(A).max()) * (1 + 1e-9) if ball.p == 1 else 0.0
    return _least(dual, min(lowest, highest), highest * (1 + 1e-12), steepest * ball.radius)


def measure_value(measure: RiskMeasure, x: Floats) -> float:
    """With the squares."""
    return worst_mean(measure, x) + (0.0 if measure.squares is None else mean_squares(measure, x))


def mean_squares(measure: RiskMeasure, x: Floats) -> float:
    assert measure.squares is not None
    (A, b), samples = measure.squares.at(x), measure.loss.samples
    return sum(
        float(samples.masses[part] @ ((samples.values[part] @ A.T - b) ** 2).sum(axis=1))
        for part in chunks(samples.count, len(A))
    )


def _dual(measure: RiskMeasure, A: Floats, pieces: Floats) -> Dual:
    loss, ball = measure.loss, measure.loss.ball
    moves = (_separate_moves if ball.is_separable else _moves)(ball, A)

    def dual(price: float) -> tuple[float, float]:
        rises, costs = moves(price)
        raised = pieces + (rises - price * costs)
        tops = np.maximum.reduceat(raised, measure.starts, axis=1)
        spent = np.where(raised == tops[:, measure.maxima], costs, 0.0)
        spent = np.maximum.reduceat(spent, measure.starts, axis=1).sum(axis=1)
        value, cost = _tail_mean(measure, tops.sum(axis=1), spent)
        budget = 0.0 if ball.p == math.inf else ball.radius**ball.p / loss.risk
        return value + price * budget, budget - cost

    return dual


def _moves(ball: AmbiguitySet, A: Floats) -> Moves:
    size, count, norms, p = len(A), ball.samples.count, ball.norms(A), ball.p
    rows, samples = np.tile(np.arange(size), count), np.repeat(np.arange(count), size)
    pairs = np.flatnonzero(norms[rows] > 0) if ball.support else rows[:0]
    parts = [pairs[span] for span in chunks(len(pairs), PATH_WIDTH)]
    paths = [ball.paths(A, rows[part], samples[part]) for part in parts]

    def moves(price: float) -> tuple[Floats, Floats]:
        if ball.support is None:
            lengths = ball.radius if p == math.inf else (norms / (p * price)) ** (1 / (p - 1))
            return lengths * norms, 0 * norms if p == math.inf else lengths**p
        rises, costs = np.zeros((2, len(rows)))
        for part, path in zip(parts, paths, strict=True):
            lengths = ball.radius if p == math.inf else path.optimal_lengths(price, p)
            rises[part], costs[part] = path.rises(lengths), 0.0 if p == math.inf else lengths**p
        return rises.reshape(count, size), costs.reshape(count, size)

    return moves


def _separate_moves(ball: AmbiguitySet, A: Floats) -> Moves:
    """Each coordinate that is steeper than the price goes all the way to its bound."""
    assert ball.support is not None
    ends, values = np.where(A > 0, ball.support.upper, ball.support.lower), ball.samples.values

    def moves(price: float) -> tuple[Floats, Floats]:
        goes = np.abs(A) * ball.scales > price
        steps = np.divide(np.sign(A), ball.scales, out=np.zeros(A.shape), where=goes)
        reached = np.where(goes, ends, 0.0)
        rises, costs = ((M * reached).sum(axis=1) - values @ M.T for M in (A * goes, steps))
        return rises, costs

    return moves


def _tail_mean(measure: RiskMeasure, losses: Floats, others: Floats) -> tuple[float, float]:
    """The means of both over the samples of largest loss."""
    loss = measure.loss
    if loss.risk == 1:
        return float(loss.samples.masses @ losses), float(loss.samples.masses @ others)
    tail = loss.tail(-losses)
    weights = tail.masses / loss.risk
    return float(weights @ losses[tail.samples]), float(weights @ others[tail.samples])


def _least(dual: Dual, lowest: float, highest: float, size: float) -> float:
    """The minimum of a convex function that does not fall at `highest`, by crossing tangents."""
    right, price = (highest, *dual(highest)), lowest + (highest - lowest) * (1 - 1e-11)
    for step in range(1, _MOST_STEPS):  # Down until it falls. At 0 it may be infinite.
        left = (price, *dual(price))
        if left[2] < 0:
            break
        right, price = left, lowest + (price - lowest) / 2**step
        if right[2] * (right[0] - lowest) <= _GAP * size:
            return right[1]
    for _ in range(_MOST_STEPS):
        (low, above, fall), (high, below, rise) = left, right
        price = low + (above - below + rise * (high - low)) / (rise - fall)
        if (
            min(above, below) - (above + fall * (price - low)) <= _GAP * size
            or not low < price < high
        ):
            break
        middle = (price, *dual(price))
        left, right = (middle, right) if middle[2] < 0 else (left, middle)
    return min(left[1], right[1])
