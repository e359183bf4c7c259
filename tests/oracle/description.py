"""A small model as plain arrays: what both front ends build and the oracle judges."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from oracle.formulas import Formula
from oracle.support import Ball, Support, worst_value
from oracle.terms import Term


@dataclass(frozen=True)
class Chance:
    """Rows (a0[k] + a1[k] @ x) @ ξ ≤ b0[k] + b1[k] @ x − terms, which hold jointly."""

    samples: np.ndarray  # samples × coordinates
    a0: np.ndarray  # rows × coordinates
    a1: np.ndarray  # rows × coordinates × decisions
    b0: np.ndarray  # rows
    b1: np.ndarray  # rows × decisions
    risk: float
    radius: float
    p: float = 1
    norm: float = 2
    weights: np.ndarray | None = None
    scale: np.ndarray | None = None
    terms: tuple[Term, ...] = ()  # The same in every row.
    formula: Formula | None = None  # How to write the rows, if not from their coefficients.
    support: Support | None = None
    maxima: tuple[tuple[int, ...], ...] = ()  # The rows that are written as one, if any are.
    spelling: str = "maximum"  # Of those: or "minimum", or "abs" for a pair.
    joint: bool = True
    is_auto: bool = False  # At risk 0, with a radius here that reaches the whole support.

    @property
    def ball(self) -> Ball:
        support = self.support or Support.everything(self.samples.shape[1])
        metric = self.radius, self.p, self.norm, self.scales
        return Ball(self.samples, self.masses, *metric, *support.faces)

    @property
    def written_rows(self) -> tuple[tuple[int, ...], ...]:
        return self.maxima or tuple((k,) for k in range(len(self.b0)))

    @property
    def parts(self) -> list["Chance"]:
        """The joint constraints that this one stands for."""
        return [self] if self.joint else [self.with_rows(list(k)) for k in self.written_rows]

    @property
    def masses(self) -> np.ndarray:
        weights = np.ones(len(self.samples)) if self.weights is None else self.weights
        return weights / weights.sum()

    @property
    def scales(self) -> np.ndarray:
        return np.ones(self.samples.shape[1]) if self.scale is None else self.scale

    @property
    def dual_norm(self) -> float:
        return {1: np.inf, 2: 2, np.inf: 1}[self.norm]

    @property
    def is_constant(self) -> bool:
        """Whether no decision multiplies the uncertainty."""
        return not self.a1.any()

    @property
    def counts_samples(self) -> bool:
        """Whether the constraint only limits the mass that is nearer than the radius."""
        return self.radius == 0 or self.p == np.inf

    @property
    def uncertain_rows(self) -> np.ndarray:
        return np.flatnonzero(self.a0.any(axis=1) | self.a1.any(axis=(1, 2)))

    @property
    def has_exact_mip(self) -> bool:
        one_norm = self.is_constant or len(self.uncertain_rows) == 1
        if not self.joint:
            return all(part.has_exact_mip for part in self.parts)
        if self.support is not None and self.radius > 0:
            are_simple = self.is_constant and np.count_nonzero(self.a0, axis=1).max() <= 1
            are_simple &= self.support.C is None
            return self.risk == 0 or self.p == np.inf or (self.p == 1 and are_simple)
        return self.risk == 0 or self.counts_samples or (self.p == 1 and one_norm)

    def with_rows(self, rows: np.ndarray | list[int]) -> "Chance":
        return self.combined(np.eye(len(self.b0))[rows])

    def combined(self, mixture: np.ndarray) -> "Chance":
        """With these linear combinations of the rows."""
        names = "a0", "a1", "b0", "b1"
        rows = {name: np.tensordot(mixture, getattr(self, name), 1) for name in names}
        return replace(self, **rows, maxima=(), joint=True)

    def with_samples(self, samples: np.ndarray) -> "Chance":
        weights = None if self.weights is None else self.weights[samples]
        return replace(self, samples=self.samples[samples], weights=weights)


@dataclass(frozen=True)
class Measure:
    """The worst CVaR of a sum of maxima of rows' excesses. At risk 1 it is an `Expectation`."""

    loss: Chance
    weight: float = 1.0  # In the objective, unless there is a limit.
    limit: float | None = None
    squares: Chance | None = None  # Rows whose squared excesses add to the loss, at radius 0.
    curvature: float = 1.0  # Their factor.
    ball: str = "own"  # Or "none"; "shared" with the first chance; "beside" it, on its `Uncertain`.

    @property
    def pieces(self) -> Chance:
        """The sum of maxima, multiplied out."""
        eye = np.eye(len(self.loss.b0))
        choices = itertools.product(*self.loss.written_rows)
        return self.loss.combined(np.array([eye[list(rows)].sum(axis=0) for rows in choices]))

    def value(self, x: np.ndarray) -> float:
        rows = self.pieces
        value = worst_value(rows.ball, rows.a0 + rows.a1 @ x, rows.b0 + rows.b1 @ x, rows.risk)
        if (rows := self.squares) is not None:
            excess = rows.samples @ (rows.a0 + rows.a1 @ x).T - rows.b0 - rows.b1 @ x
            value += self.curvature * rows.masses @ (excess**2).sum(axis=1)
        return value


@dataclass(frozen=True)
class Row:
    """coefficients @ x + terms ≤ limit, or == limit."""

    coefficients: np.ndarray
    limit: float
    equality: bool = False
    terms: tuple[Term, ...] = ()
    switch: int | None = None  # The binary whose coefficient is a big-M, and may be any larger.


@dataclass(frozen=True)
class Model:
    """Minimise cost @ x + quadratic @ x² + terms; if `maximise`, maximise its negative."""

    cost: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    chances: tuple[Chance, ...]
    quadratic: np.ndarray | None = None
    integers: tuple[int, ...] = ()
    rows: tuple[Row, ...] = ()
    ellipsoid: np.ndarray | None = None  # ‖x / ellipsoid‖₂ ≤ 1
    maximise: bool = False
    terms: tuple[Term, ...] = ()
    measures: tuple[Measure, ...] = ()

    @property
    def all_terms(self) -> list[Term]:
        return [term for part in (self, *self.rows, *self.chances) for term in part.terms]

    @property
    def size(self) -> int:
        return len(self.cost)

    @property
    def is_boxed(self) -> bool:
        return bool(np.isfinite(self.lower).all() and np.isfinite(self.upper).all())

    @property
    def is_linear(self) -> bool:
        """Whether a solver without cones or quadratic costs can take every reformulation."""
        polyhedral = all(chance.is_constant or chance.norm != 2 for chance in self.chances)
        return (
            polyhedral and self.quadratic is None and self.ellipsoid is None and not self.all_terms
        )

    def objective(self, x: np.ndarray) -> np.ndarray:
        """The minimised objective at one decision, or without measures at each row of `x`."""
        squares = 0 if self.quadratic is None else x**2 @ self.quadratic
        measures = sum(m.weight * m.value(x) for m in self.measures if m.limit is None)
        return x @ self.cost + squares + sum(term.value(x) for term in self.terms) + measures

    def with_chances(self, **changes: object) -> "Model":
        return replace(self, chances=tuple(replace(c, **changes) for c in self.chances))


@dataclass(frozen=True)
class Units:
    """Other units for the same model: each quantity is multiplied by its factor."""

    data: float = 1.0
    decisions: np.ndarray | float = 1.0
    cost: float = 1.0
    coordinates: float = 1.0  # Each coordinate's further factor, over that of the one before.
    origin: float = 0.0  # Added to every sample first.
    chance_rows: float = 1.0  # Both sides of each, beyond the data's factor. Not for a formula.
    big_m: float = 1.0

    def convert(self, model: Model) -> Model:
        per_x = 1 / self.decisions
        return replace(
            model,
            cost=model.cost * self.cost * per_x,
            quadratic=None if model.quadratic is None else model.quadratic * self.cost * per_x**2,
            lower=model.lower * self.decisions,
            upper=model.upper * self.decisions,
            rows=tuple(self._convert_row(row) for row in model.rows),
            terms=self._convert_terms(model.terms, self.cost),
            ellipsoid=None if model.ellipsoid is None else model.ellipsoid * self.decisions,
            chances=tuple(self._convert_chance(chance) for chance in model.chances),
            measures=tuple(self._convert_measure(measure) for measure in model.measures),
        )

    @property
    def loss(self) -> float:
        """The factor of a row's excess."""
        return self.data * self.chance_rows

    def _convert_measure(self, measure: Measure) -> Measure:
        return replace(
            measure,
            loss=self._convert_chance(measure.loss),
            weight=measure.weight * self.cost / self.loss,
            limit=None if measure.limit is None else measure.limit * self.loss,
            squares=measure.squares and self._convert_chance(measure.squares),
            curvature=measure.curvature / self.loss,
        )

    def _convert_terms(self, terms: tuple[Term, ...], factor: float) -> tuple[Term, ...]:
        return tuple(term.converted(self.decisions, factor) for term in terms)

    def _convert_row(self, row: Row) -> Row:
        """A row takes the unit of its term, as a limit on a variance is in dollars squared."""
        factor = 1.0
        for term in row.terms:
            factor = term.argument_unit(self.decisions) ** term.atom.degree
        coefficients = row.coefficients * factor * (1 / self.decisions)
        if row.switch is not None:
            coefficients[row.switch] *= self.big_m
        terms = self._convert_terms(row.terms, factor)
        return replace(row, coefficients=coefficients, limit=row.limit * factor, terms=terms)

    def _convert_chance(self, chance: Chance) -> Chance:
        own = self.coordinates ** np.arange(chance.samples.shape[1])
        per_x, sides = 1 / self.decisions, self.loss
        return replace(
            chance,
            samples=(chance.samples + self.origin) * self.data * own,
            radius=chance.radius * self.data,
            scale=chance.scale if self.coordinates == 1 else chance.scales * own,
            a0=chance.a0 / own * self.chance_rows,
            a1=chance.a1 / own[:, None] * per_x * self.chance_rows,
            b0=(chance.b0 + self.origin * chance.a0.sum(axis=1)) * sides,
            b1=(chance.b1 + self.origin * chance.a1.sum(axis=1)) * sides * per_x,
            terms=self._convert_terms(chance.terms, sides),
            formula=chance.formula and chance.formula.converted(self.decisions, self.data),
            support=chance.support and chance.support.converted(self.origin, self.data, own),
        )
