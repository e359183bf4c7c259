"""Which samples a decision gives up, and the convex model that keeps that choice."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.formulations.aggregated_cvar import AggregatedCVaR, PreviousOptimum
from ccopt.formulations.aggregated_rows import CVaRTerms
from ccopt.formulations.clearance import FixedClearance
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.shared_levels import Links, shared_levels, sharing_rows
from ccopt.formulations.support_cvar import SupportCVaR
from ccopt.geometry.slacks import least_distances
from ccopt.geometry.tail import Tail, power_mean
from ccopt.program.chance import Chance

_TINY = 1e-7  # A distance, in units of the samples' spread, that is taken for 0.
_SMALL_NORM = 1e-6  # A row narrower than this is held as if it were idle.
_SMALL_PRICE = 1e-4
_SLACK = 0.05  # A constraint with this much distance to spare does not bind.


@dataclass(frozen=True, eq=False)
class View:
    """A constraint at a decision: each row's norm, and each sample's signed distance."""

    chance: Chance
    x: Floats
    row_norms: Floats
    distances: Floats

    @staticmethod
    def at(chance: Chance, x: Floats, distances: Floats | None = None) -> "View":
        """`distances` are those that a linearised model aimed for, which x may miss."""
        A, b = chance.rows.at(x)
        usual, row_norms = chance.magnitudes / chance.unit, chance.ball.norms(A)
        flat = row_norms <= _SMALL_NORM * usual
        if chance.ball.support is not None:
            return View._on_support(chance, x, A, b, row_norms, flat, distances)
        if distances is not None:
            return View(chance, x, np.where(flat, 0.0, row_norms), distances)
        values = chance.samples.values
        if chance.shared_norms is not None and not chance.rows.are_constant:
            row_norms = chance.shared_norms if flat.all() else row_norms
        elif flat.any():
            # A row of norm 0 has no distance. It is left out where it holds, and otherwise
            # measured as if it had its usual norm.
            failing = (values @ A[flat].T).max(axis=0) - b[flat] > _TINY * chance.magnitudes[flat]
            row_norms[flat] = np.where(failing, usual[flat], 0.0)
        live = row_norms > 0
        if not live.any():
            return View(chance, x, row_norms, np.zeros(len(values)))
        return View(
            chance, x, row_norms, least_distances(A[live], b[live], row_norms[live], values)
        )

    @staticmethod
    def _on_support(
        chance: Chance,
        x: Floats,
        A: Floats,
        b: Floats,
        row_norms: Floats,
        flat: Mask,
        distances: Floats | None,
    ) -> "View":
        """A row that holds on the whole support has no distance either."""
        ball, room = chance.ball, _TINY * chance.magnitudes
        flat = flat | (ball.highest(A) <= b + room)
        if distances is None:
            distances = ball.distances(A[~flat], (b + room / 100)[~flat], chance.risk)
        return View(chance, x, np.where(flat, 0.0, row_norms), _finite(chance, distances))

    def without(self, rows: Mask) -> "View":
        """As if those rows held on the whole support."""
        A, b = self.chance.rows.at(self.x)
        flat = rows | (self.row_norms == 0)
        return View._on_support(self.chance, self.x, A, b, self.row_norms, flat, None)


def _finite(chance: Chance, distances: Floats) -> Floats:
    """The distances, with infinite ones cut down to what pays for the radius."""
    if (is_finite := distances < np.inf).all():
        return distances
    tail = chance.tail(distances)
    mass = tail.masses[tail.distances == np.inf].sum() or chance.risk
    most = max(chance.ball.tail_shift(mass), distances[is_finite].max(initial=0))
    return np.minimum(distances, most)


def is_linearised(chance: Chance) -> bool:
    """Whether the soft model only approximates the exact constraint, rather than implies it."""
    if chance.ball.support is not None or chance.shared_norms is not None:
        return chance.ball.support is not None
    return not chance.ball.is_counting or len(sharing_rows(chance)) > 0


class Pattern:
    """The samples to drop and the prices of the rest, read off distances.

    Distances that do not meet the constraint are first raised, all alike, until they do. If
    `tight`, those that meet it with room to spare are lowered, which drops more samples at once.
    """

    def __init__(self, view: View, distances: Floats | None = None, *, tight: bool = False) -> None:
        chance = self.chance = view.chance
        self.view = view
        distances = view.distances if distances is None else distances
        tail = chance.tail(distances)
        shortfall = tail.shortfall(chance.ball.radius, chance.ball.p)
        self.is_slack = shortfall < -_SLACK * chance.unit and distances is view.distances
        self._is_far = shortfall > _SLACK * chance.unit
        self._shortfall = 0.0 if chance.ball.is_counting else shortfall
        shift = shortfall if tight else max(shortfall, 0.0)
        price = self._count if chance.ball.is_counting else self._linearise
        self.prices, self.premium = price(tail, tail.distances + shift, tight)
        self.kept: Mask = self.prices > 0
        self.tail_count = int(self.kept[tail.samples].sum())
        if chance.ball.is_counting:
            self.clearances = np.full(len(distances), chance.ball.radius)
            self.cleared = self.kept
        else:
            self.clearances = np.clip(distances + shortfall, 0, tail.distances[-1] + shortfall)
            self.cleared = self.clearances > 0

    def has_same_model(self, other: "Pattern") -> bool:
        """Whether a step with either would solve the same convex model."""
        return not is_linearised(self.chance) and np.array_equal(self.prices, other.prices)

    def cautious(self) -> "Pattern":
        """The pattern to try first. A count never takes back a sample, so a point far outside
        the constraint is a poor guide: none is dropped, and later steps drop those that fail."""
        chance, distances = self.chance, self.view.distances
        if not (self._is_far and chance.ball.is_counting and is_linearised(chance)):
            return self
        return Pattern(self.view, distances - distances.min() + chance.ball.radius + chance.unit)

    def soft(
        self,
        sample_rows: SampleRows,
        settled: Mapping[SampleRows, PreviousOptimum],
        *,
        elastic: bool = False,
        looseness: float = 0.0,
    ) -> list[Formulation]:
        """The model in which samples may trade clearances. Any `AggregatedCVaR` is first."""
        chance, row_norms = self.chance, self.view.row_norms
        x, is_moved = self.view.x, chance.ball.support is not None
        parts: list[Formulation] = []
        if is_linearised(chance) and (shared := shared_levels(sample_rows)):
            levels, slopes = shared.reaches(self.clearances, self.kept), shared.slopes(x, row_norms)
            parts.append(Links(shared, levels, slopes))
            sample_rows, row_norms = shared, shared.reduced_norms(row_norms, slopes)
            x = shared.extended(x, levels - self._shortfall)
            flat = np.flatnonzero(row_norms[: len(shared.others)] == 0)
        else:
            flat = np.flatnonzero(row_norms == 0)
        if chance.shared_norms is not None and not is_moved:
            terms = CVaRTerms(row_norms, self.prices, self.premium, not chance.rows.are_constant)
        elif chance.ball.is_counting:
            clearances = self.clearances if chance.ball.radius else None
            terms = CVaRTerms(row_norms, self.prices, 0.0, False, clearances)
        else:
            # Clearance times norm is linearised around their present values.
            terms = CVaRTerms(
                row_norms, self.prices, self.premium, False, self.clearances, credit=True
            )
        if row_norms.any():
            kind = SupportCVaR if is_moved else AggregatedCVaR
            parts.insert(0, tail := kind(sample_rows, terms, elastic=elastic, looseness=looseness))
            tail.carry(x, self.tail_count, settled.get(sample_rows))
        if len(flat):
            parts.append(_fixed(sample_rows, self.clearances, self.kept, flat, x))
        return parts

    def hard(self, sample_rows: SampleRows, margin: float) -> list[Formulation]:
        """The model with clearances fixed, which always implies the exact constraint."""
        x, clearances, count = self.view.x, self.clearances * (1 + margin), self.chance.size
        links: list[Formulation] = []
        if shared := shared_levels(sample_rows):
            links.append(Links(shared, levels := shared.reaches(clearances, self.cleared)))
            sample_rows, x, count = shared, shared.extended(x, levels), len(shared.others)
        return [_fixed(sample_rows, clearances, self.cleared, np.arange(count), x), *links]

    def _count(self, tail: Tail, distances: Floats, tight: bool) -> tuple[Floats, float]:
        """CVaR of the kept samples, at the risk that the dropped ones leave."""
        chance, masses = self.chance, self.chance.samples.masses
        failing = distances[: tail.whole] < chance.ball.radius - _TINY * chance.unit
        dropped = tail.samples[: tail.whole][failing | tight]
        left = max(chance.risk - masses[dropped].sum(), masses.min() / 2)
        prices = masses / left
        prices[dropped] = 0
        return prices, chance.ball.radius

    def _linearise(self, tail: Tail, distances: Floats, _: bool) -> tuple[Floats, float]:
        """The tangent to the tail's p-mean, which lies below it by Hölder's inequality."""
        chance = self.chance
        clear = np.maximum(distances, 0)
        if clear[-1] <= 0:
            clear[-1] = math.ulp(1.0)  # The radius is lost in rounding beside the distances.
        slopes = (clear / clear[-1]) ** (chance.ball.p - 1)
        slopes[(slopes < _SMALL_PRICE) | (clear <= _TINY * clear[-1])] = 0
        level = float(tail.masses @ slopes)
        prices = chance.samples.masses / level
        prices[tail.samples] *= slopes
        steepest = (clear[-1] / power_mean(clear, tail.masses, chance.ball.p)) ** (
            chance.ball.p - 1
        )
        return prices, chance.ball.radius / (steepest * level)


def _fixed(
    sample_rows: SampleRows, clearances: Floats, kept: Mask, rows: Ints, x: Floats
) -> Formulation:
    formulation = FixedClearance(sample_rows, clearances, kept, rows)
    formulation.seed(x)
    return formulation
