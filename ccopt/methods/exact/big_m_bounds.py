"""Big-Ms for rows whose coefficients are decisions, by optimization-based bound tightening.

Linear programs bound each term's coefficient over the decisions that meet the closed forms and cost
no more than a cutoff. Those ranges bound `a_k(x) @ z` for any z, and so how far a sample can fail.
The big-Ms are valid for every decision within the cutoff.
"""

import math
from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.data.errors import ModelError
from ccopt.formulations.big_m import BigMs, level_range
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.geometry.tail import nearest_tail
from ccopt.methods.row_generator import RowGenerator
from ccopt.program.affine import Affine, Slots
from ccopt.program.chance import Chance
from ccopt.program.program import Program
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clock import Clock
from ccopt.solvers.interface import Ending
from ccopt.solvers.outer import square_roots

_MOST_PAIRWISE = 3e8  # Products that comparing every two samples may take.
_MOST_GROUP_SOLVES = 5000  # Linear programs, before a coefficient is given up as unbounded.
_SAFETY = 1e-7  # Added to every bound that a solver computed.


class NoBigM(ModelError):
    """A coefficient of the uncertainty has no bound."""


class BigMBounds:
    """The ranges of linear functions over the decisions that cost at most `cutoff`."""

    def __init__(self, program: Program, solvers: Solvers, clock: Clock, cutoff: float) -> None:
        host = program.host
        self._program = program
        self._generator = RowGenerator(
            replace(program, host=host.without_cost()), solvers, clock, integer=True
        )
        self._thresholds = [Thresholds(chance, chance.risk) for chance in program.chances]
        if math.isfinite(cutoff):
            self._limit_cost(cutoff + _SAFETY * (1 + abs(cutoff)))

    def big_ms(self, place: int, rows: Ints) -> BigMs:
        """The big-Ms of constraint number `place`, on the given rows."""
        chance = self._program.chances[place]
        part = chance.take_rows(rows)
        lower, upper, totals, least_rhs = self._ranges(place, part)
        big_m = np.array([
            _row_big_ms(part, row, lower, upper, totals[row], least_rhs[row])
            for row in range(part.size)
        ])  # fmt: skip
        levels = (0.0, math.inf)
        largest = part.rows.largest(np.maximum(-lower, upper))
        if chance.ball.support is not None:  # A safe sample's move may be the more obstructed.
            big_m += chance.ball.tail_shift(chance.risk) * part.ball.norms(largest)[:, None]
        elif chance.shared_norms is not None and not chance.ball.is_counting:
            row_norms = chance.shared_norms[rows]
            norm = part.ball.norms(largest[:1])[0] / row_norms[0]
            deepest = (_deepest(part, lower, upper, totals) / row_norms).max()
            levels = (0.0, level_range(chance, deepest, norm)[1])
        count = chance.samples.count
        samples = np.tile(np.arange(count), len(rows))
        return BigMs(samples, np.repeat(rows, count), np.maximum(big_m, 0).ravel(), levels)

    def _ranges(self, place: int, part: Chance) -> tuple[Floats, Floats, Floats, Floats]:
        """Each term's least and largest value; and by row, their largest sum and the least b."""
        terms = Affine.of_matrix(part.rows.term_matrix)
        rhs = Affine.of_matrix(part.rows.rhs_matrix, part.rows.rhs_offset)
        wanted = Affine.stack(
            [terms * -1.0, terms, terms.summed(part.rows.term_row, part.size), rhs * -1.0]
        )
        largest = self._largest(wanted, np.arange(len(wanted)))
        missing = np.flatnonzero(np.isinf(largest[: 2 * len(terms)]))
        if len(missing):
            largest[missing] = self._largest_by_groups(place, wanted, missing)
        lower, upper, totals, rhs_bounds = np.split(
            largest, np.cumsum([len(terms)] * 2 + [part.size])
        )
        if (unbounded := np.flatnonzero(np.isinf(lower + upper))).size:
            raise self._no_big_m(part, terms.take(unbounded[:1]).columns)
        return -lower, upper, totals, -rhs_bounds

    def _largest(
        self, wanted: Affine, chosen: Ints, safe: tuple[int, Ints] | None = None
    ) -> Floats:
        """Upper bounds on the chosen functions, where the samples in `safe` satisfy every row."""
        generator, model = self._generator, self._generator.model
        model.clear()
        parts = [
            ClosedForm(*pair) for pair in zip(generator.sample_rows, self._thresholds, strict=True)
        ]
        if safe is not None:
            sample_rows, samples = generator.sample_rows[safe[0]], safe[1]
            rows = np.repeat(np.arange(sample_rows.chance.size), len(samples))
            points = sample_rows.chance.samples.values[np.tile(samples, sample_rows.chance.size)]
            model.require(sample_rows.slacks(rows, points))
        starts, columns, values = wanted.compressed(model.size)
        largest = np.full(len(chosen), np.inf)
        known: dict[bytes, float] = {}
        for place, row in enumerate(chosen):
            span = slice(starts[row], starts[row + 1])
            used, factors = columns[span], values[span]
            size = np.abs(factors).max(initial=0)
            key = used.tobytes() + (factors / (size or 1)).tobytes()
            if key not in known:
                model.cost[used] = -factors / size
                solution = generator.relax(parts, None, 1e-3)
                known[key] = math.inf
                if solution.x is not None:
                    value = -float(model.cost[used] @ solution.x[used])
                    known[key] = value + _SAFETY * (1 + abs(value))
                model.cost[used] = 0
                if solution.ending is Ending.INFEASIBLE and safe is not None:
                    return np.full(len(chosen), -np.inf)
            largest[place] = (known[key] * size if size else 0.0) + wanted.offset[row]
        return largest

    def _largest_by_groups(self, place: int, wanted: Affine, chosen: Ints) -> Floats:
        """With more groups of samples than may fail, all the samples of some group are safe."""
        chance = self._program.chances[place]
        masses = chance.samples.masses
        groups = chance.tail(masses).whole + 1
        if groups * len(chosen) > _MOST_GROUP_SOLVES:
            return np.full(len(chosen), np.inf)
        largest = np.full(len(chosen), -np.inf)
        for group in range(groups):
            safe = (place, np.arange(group, len(masses), groups))
            largest = np.maximum(largest, self._largest(wanted, chosen, safe))
            if np.isposinf(largest).any():
                break
        return np.where(np.isneginf(largest), 0.0, largest)  # No decision at all: any bound holds.

    def _limit_cost(self, cutoff: float) -> None:
        host, model = self._program.host, self._generator.model
        room = Affine.of(np.arange(host.size), -host.cost).summed() + (cutoff - host.offset)
        if host.quadratic is None:
            model.require(room, persistent=True)
            return
        # ‖v‖² <= room, as the cone ‖(2 v, room - 1)‖ <= room + 1.
        slot = model.shorten(room).affine()
        roots = square_roots(host.quadratic * 2)
        model.cones.append(
            Slots.stack([model.shorten(part) for part in (slot + 1.0, slot - 1.0, roots)])
        )

    def _no_big_m(self, chance: Chance, columns: Ints) -> NoBigM:
        host, names = self._program.host, self._program.column_names
        free = columns[np.isinf(host.upper[columns] - host.lower[columns])]
        column = int((free if len(free) else columns)[0])
        name = f"number {column}" if names is None else names[column]
        return NoBigM(
            f"The exact form of {chance.name!r} needs bounds on the variable {name}, which "
            "multiplies the uncertainty. Give it a lower and an upper bound."
        )


class _SupportFunction:
    """An upper bound on `a_k(x) @ z` over the decisions, from the terms' ranges and sum."""

    def __init__(
        self, chance: Chance, row: int, lower: Floats, upper: Floats, total: float
    ) -> None:
        terms = slice(*chance.rows.term_starts[row : row + 2])
        directions = chance.rows.directions[chance.rows.term_direction[terms]]
        values = chance.samples.values
        features = (directions @ values.T).T
        # Each sample as its value at the terms' lower bounds, followed by its features.
        self.points = np.column_stack(
            [values @ chance.rows.fixed[row] + features @ lower[terms], features]
        )
        self._widths = np.maximum(upper[terms] - lower[terms], 0)
        self._total_width = min(max(total - lower[terms].sum(), 0), self._widths.sum())

    def __call__(self, points: Floats) -> Floats:
        gains = np.maximum(points[..., 1:], 0)
        best = gains.max(axis=-1, initial=0) * self._total_width
        return points[..., 0] + np.minimum(gains @ self._widths, best)


def _row_big_ms(
    chance: Chance, row: int, lower: Floats, upper: Floats, total: float, least_rhs: float
) -> Floats:
    """For each sample, the most that it can violate this row by."""
    support = _SupportFunction(chance, row, lower, upper, total)
    behind = _behind_quantile(chance, support)
    if (
        (chance.ball.is_counting and chance.ball.radius)
        or chance.shared_norms is None
        or chance.ball.p > 1
    ):
        return behind  # These rows ask for a clearance too, which only the comparison covers.
    return np.minimum(behind, support(support.points) - least_rhs)


def _deepest(chance: Chance, lower: Floats, upper: Floats, totals: Floats) -> Floats:
    """For each row, how far any sample can lie beyond the tail's edge, in slack."""
    supports = (
        _SupportFunction(chance, row, lower, upper, totals[row]) for row in range(chance.size)
    )
    return np.array([max(_behind_quantile(chance, one, exact=False).max(), 0) for one in supports])


def _behind_quantile(chance: Chance, support: _SupportFunction, *, exact: bool = True) -> Floats:
    """How much less slack each sample can have than some sample outside the tail.

    Among the samples j that minimise the bound on `a @ (ξ_i - ξ_j)`, just over ε of mass cannot
    all be in the tail (Song, Luedtke and Küçükyavuz). b cancels, so it needs no bound.
    """
    points, weights = support.points, chance.samples.weights
    if not exact or len(points) * points.size > _MOST_PAIRWISE / chance.size:
        centred = points - np.median(points, axis=0)
        return support(centred) + nearest_tail(support(-centred), weights, chance.risk).beyond
    return np.array([
        nearest_tail(gaps, weights, chance.risk).beyond
        for part in chunks(len(points), points.size)
        for gaps in support(points[part, None] - points)
    ])  # fmt: skip
