"""Draw a small model from a seed. The last decision is a margin that loosens every row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oracle.description import Chance, Model, Row, Units
from oracle.native import FRONT_ENDS

KINDS = ("one constant row", "constant rows", "one bilinear row", "bilinear rows")
METHODS = ("cvar", "bonferroni", "refine", "exact")


@dataclass(frozen=True)
class Case:
    """A model near unit scale, and how it is handed to ccopt."""

    model: Model
    units: Units
    front_end: str
    solver: str | None = None
    solver_options: dict[str, object] = field(default_factory=dict)
    methods: tuple[str, ...] = METHODS
    style: str = "numbers"  # One of `native.STYLES`.
    reformulated: bool = False  # Whether the modelling library solves `reformulate`'s model.
    is_bounded: bool = False  # Whether the cost is bounded below by construction.
    time_limit: float = 20.0
    builder: Callable[[], Any] | None = None  # If the model is not written from its coefficients.

    def build(self) -> Any:
        if self.builder is not None:
            return self.builder()
        return FRONT_ENDS[self.front_end](self.units.convert(self.model), self.style)

    @property
    def has_loose_gap(self) -> bool:
        return "gap" in str(self.solver_options)


def plain_model(
    seed: int, kind: str, *, p: float = 1, norm: float = 2, radius: float = 0.02
) -> Model:
    """A feasible model with three bounded decisions, seven samples and nothing awkward."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    chance = random_chance(rng, kind, size=3, n_samples=7, dimension=2)
    return Model(
        cost=np.append(rng.uniform(-0.3, 0.8, 2), 1.0),
        lower=np.array([0.0, 0.0, -20.0]),
        upper=np.array([2.0, 2.0, 20.0]),
        chances=(replace(chance, risk=0.3, radius=radius, p=p, norm=norm),),
    )


def random_case(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    size = int(rng.choice([1, 2, 3], p=[0.1, 0.5, 0.4]))
    chances = tuple(_awkward_chance(rng, size) for _ in range(1 + (rng.random() < 0.2)))
    model = _awkward_host(rng, size, chances)
    named_solver = model.is_linear and rng.random() < 0.15
    units, front_end = _units(rng, model), str(rng.choice(["cvxpy", "pyomo"]))
    solver = FRONT_ENDS[front_end].named_solver if named_solver else None
    return Case(model, _uneven(rng, model, units), front_end, solver)


def random_chance(
    rng: np.random.Generator, kind: str, size: int, n_samples: int, dimension: int
) -> Chance:
    n_rows = 1 if kind.startswith("one") else int(rng.integers(2, 4))
    a1 = rng.normal(0, 0.7, (n_rows, dimension, size)) * ("bilinear" in kind)
    if size > 1:
        a1[:, :, -1] = 0
    b1 = rng.uniform(-0.5, 1.5, (n_rows, size))
    b1[:, -1] = rng.uniform(0.5, 1.5, n_rows)
    return Chance(
        samples=rng.normal(rng.normal(0, 0.5, dimension), 1, (n_samples, dimension)),
        a0=rng.choice([-1, 1], (n_rows, dimension)) * rng.uniform(0.3, 1.5, (n_rows, dimension)),
        a1=a1,
        b0=rng.normal(0, 0.5, n_rows),
        b1=b1,
        risk=float(rng.choice([0.05, 0.1, 0.2, 0.25, 0.3, 1 / 3, 0.4, 0.5])),
        radius=float(rng.choice([0, 1e-6, 1e-3, 0.01, 0.03, 0.1, 0.5])),
        p=float(rng.choice([1, 1, 1, 1.5, 2, 2, 3, 20, np.inf, np.inf])),
        norm=float(rng.choice([1, 2, np.inf])),
    )


def _awkward_chance(rng: np.random.Generator, size: int) -> Chance:
    n_samples, dimension = int(rng.choice([1, 3, 4, 5, 6, 8, 10, 12, 20])), int(rng.integers(1, 4))
    chance = random_chance(rng, str(rng.choice(KINDS)), size, n_samples, dimension)
    if rng.random() < 0.3:  # Ties among samples and among rows.
        whole = {name: (2 * getattr(chance, name)).round() / 2 for name in ("a0", "a1", "b0", "b1")}
        chance = replace(chance, samples=chance.samples.round(), **whole)
    if rng.random() < 0.3:
        weights = rng.integers(0, 4, n_samples) if rng.random() < 0.5 else rng.random(n_samples)
        weights[0] += 1
        chance = replace(chance, weights=weights / weights.sum())
    if rng.random() < 0.25:
        scale = rng.choice([0, 0.5, 1, 3], dimension)
        chance = replace(chance, scale=scale if scale.any() else scale + 2)
    if rng.random() < 0.25:
        chance = _with_odd_row(rng, chance)
    return chance


def _with_odd_row(rng: np.random.Generator, chance: Chance) -> Chance:
    """Add a duplicate, an empty, a certain or an idle row: one that vanishes at x[0] = 0."""
    chance = chance.with_rows([*range(len(chance.b0)), 0])
    kind = rng.choice(["duplicate", "empty", "certain", "idle"])
    if kind != "duplicate":
        chance.a0[-1], chance.a1[-1] = 0, 0
    if kind in ("empty", "idle"):
        chance.b0[-1], chance.b1[-1] = 0, 0
    if kind == "idle":
        chance.a1[-1, :, 0], chance.b1[-1, 0] = 1, rng.choice([0, 1, 3])
    return chance


def _awkward_host(rng: np.random.Generator, size: int, chances: tuple[Chance, ...]) -> Model:
    cost = np.append(rng.uniform(-0.5, 1, size - 1), 1.0)
    lower = np.append(rng.choice([0.0, 0.0, -2.0], size - 1), -15.0)
    upper = np.append(np.full(size - 1, 2.0), rng.choice([15.0, 15.0, 15.0, 2.0, 0.5]))
    quadratic = rng.uniform(0, 0.5, size) if rng.random() < 0.25 else None
    ellipsoid = np.append(np.full(size - 1, 1.8), 12.0) if rng.random() < 0.15 else None
    integers = (0,) if size > 1 and rng.random() < 0.25 else ()
    rows = []
    if rng.random() < 0.25:
        rows.append(Row(rng.normal(size=size), rng.uniform(-0.5, 3)))
    if size == 3 and not integers and rng.random() < 0.3:
        rows.append(Row(np.array([1.0, 1.0, 0.0]), 1.0, equality=True))
    if rng.random() < 0.3:
        lower[-1], upper[-1] = -np.inf, np.inf
        if rng.random() < 0.12:
            cost[-1] = -1
        if not integers and rng.random() < 0.3:
            upper[0] = np.inf
    maximise = rng.random() < 0.25
    return Model(cost, lower, upper, chances, quadratic, integers, tuple(rows), ellipsoid, maximise)


def _units(rng: np.random.Generator, model: Model) -> Units:
    """Other units for the data; the cost, and decisions added to the data, may share them."""
    if rng.random() < 0.5:
        return Units()
    factor = 10.0 ** rng.choice([-6, -4, -2, 2, 4, 6])
    shared = np.full(model.size, rng.random() < 0.7)
    shared[list(model.integers)] = False
    for chance in model.chances:
        shared &= ~chance.a1.any(axis=(0, 1))
    return Units(factor, np.where(shared, factor, 1.0), factor if rng.random() < 0.7 else 1.0)


def _uneven(rng: np.random.Generator, model: Model, units: Units) -> Units:
    """Sometimes a distant origin, or units that differ by coordinate or by decision."""
    if rng.random() < 0.12:
        units = replace(units, origin=float(rng.choice([100, -1e4])))
    if rng.random() < 0.12:
        units = replace(units, coordinates=float(rng.choice([1e-3, 1e3])))
    if rng.random() < 0.12:
        factors = 10.0 ** rng.choice([-4, -2, 0, 2, 4], model.size)
        factors[list(model.integers)] = 1
        units = replace(units, decisions=factors)
    return units
