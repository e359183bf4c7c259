"""Tabu search over the integers, on the exact constraints. Other decisions stay as they are.

Each move changes one integer by 1, to the least sum of weighted cost and weighted violations. A
weight grows while its constraint is broken, or the cost is no better than the best. So the search
swings to and fro across the boundary (Glover's strategic oscillation).
"""

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.methods.batches import DenseChance, dense_rows, whole_bounds
from ccopt.methods.incumbent import Incumbent

# Set on the knapsacks and operating rooms of benchmarks/integers.py.
_PATIENCE = 60  # Moves without a better decision, for each integer.
_MOST_WORK = 1.5e8  # Slacks to compute: about a second.
_MOVE_WORK = 12_000  # A move's fixed cost, in slacks.
_TENURES = 2, 22  # For how many moves one cannot be undone. With short tenures the search cycles.
_TIE, _EXCESS = 1e-6, 0.02
_GROWTH, _DECAY, _LEAST_WEIGHT = 1.2, 0.98, 1e-4


def tabu_search(incumbent: Incumbent, start: Floats, effort: float) -> bool:
    """Offer what is found from the whole point nearest to `start`, which need not be feasible.

    Returns whether it found a decision, and then made a move for each column without a better one.
    """
    host, random = incumbent.program.host, np.random.default_rng(0)
    integer, size, patience = host.integer, host.size, _PATIENCE * host.integer.sum()
    lower, upper = whole_bounds(host)
    x = np.where(integer, np.clip(np.round(start), lower, upper), start)
    # Arrays by move hold each step up, then each step down, and last the move that stays.
    slopes, offsets = dense_rows(host)
    changes, costs = _by_move(slopes).T, _by_move(host.cost)
    chances = [_Neighbours(DenseChance(chance), size) for chance in incumbent.program.chances]
    violations = np.zeros((len(offsets) + len(chances), len(costs)))
    weights, cost_size = np.ones(len(violations) + 1), np.abs(host.cost[integer]).max() or 1.0
    barred_until, stale = np.zeros(len(costs)), np.ones(len(chances), dtype=bool)
    count = found = work = 0
    while count - found < effort * patience and work < effort * _MOST_WORK:
        count, work = count + 1, work + _MOVE_WORK + changes.size // 4
        allowed = np.concatenate([integer & (x < upper), integer & (x > lower), [True]])
        np.maximum((x @ slopes + offsets)[:, None] + changes, 0, out=violations[: len(offsets)])
        for place in np.flatnonzero(stale).tolist():
            work += chances[place].score(x, allowed, violations[len(offsets) + place])
        is_cheaper = host.objective(x) + costs < incumbent.cutoff
        is_better = is_cheaper & ~violations.any(axis=0)
        if is_better[-1] and incumbent.offer(x):
            found, stale[:] = count, False
            continue
        allowed[-1] = False
        if incumbent.is_over or not allowed.any():
            break
        weights *= np.where(np.append(violations[:, -1] > 0, ~is_cheaper[-1]), _GROWTH, _DECAY)
        weights = np.maximum(weights / weights.max(), _LEAST_WEIGHT)
        scores = weights[:-1] @ violations + weights[-1] / cost_size * costs
        ranks = np.where(is_better, 0, 1 + (barred_until > count)) + 3 * ~allowed
        ties = 1e-9 * random.random(len(scores))
        move = int(np.where(ranks == ranks.min(), scores + ties, np.inf).argmin())
        x[move % size] += 1 if move < size else -1
        barred_until[(move + size) % (2 * size)] = count + random.integers(*_TENURES)
        stale = np.array([chance.mentions[move % size] for chance in chances])
    return 0 < found <= count - size


class _Neighbours:
    """One constraint's violation after each move, in units of a typical move's effect."""

    def __init__(self, dense: DenseChance, size: int) -> None:
        self._dense, chance, columns = dense, dense.chance, dense.columns
        self.mentions = np.isin(np.arange(size), columns)
        self._moves = np.concatenate([columns, size + columns, [2 * size]])
        self._changes = _by_move(dense.slack_slopes), _by_move(dense.coefficient_slopes)
        effects = (np.abs(dense.slack_slopes).mean(axis=2) / chance.magnitudes).max(axis=1)
        self._unit = chance.unit * (
            float(np.median(effects)) if effects.all() and len(effects) else 1.0
        )

    def score(self, x: Floats, allowed: Mask, violations: Floats) -> int:
        """Fill in the violations, and return the work that took."""
        dense, chosen = self._dense, np.flatnonzero(allowed[self._moves])
        pairs = zip(dense.at(x), self._changes, strict=True)
        distances = dense.distances(*(changes[chosen] + now for now, changes in pairs))
        lacking, chance = dense.shortfalls(distances) / self._unit, dense.chance
        # Where samples tie, a move may save some of them and leave the quantile where it is.
        failing = (distances < _TIE * chance.unit) @ chance.samples.masses
        lacking += (lacking > 0) * _EXCESS * np.maximum(failing / chance.risk - 1, 0)
        violations[:] = lacking[-1]
        violations[self._moves[chosen]] = lacking
        return len(chosen) * dense.slacks.size + _MOVE_WORK


def _by_move(slopes: Floats) -> Floats:
    return np.concatenate([slopes, -slopes, np.zeros((1, *slopes.shape[1:]))])
