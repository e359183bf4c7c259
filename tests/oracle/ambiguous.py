"""Families of random models with supports, individual rows, risk 0 and risk measures."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from oracle import convex
from oracle.description import Chance, Measure, Model, Row, Units
from oracle.families import any_front_end, any_size, boxed, case_of, cones, pick
from oracle.generate import KINDS, METHODS, Case, random_chance
from oracle.support import Support

_ORDERS = 1, 1, 1, 1.5, 2, 3, np.inf, np.inf


def supported(rng: Generator) -> Case:
    """Any kind of rows on a support, under a host that may be infeasible or unbounded."""
    chance = on_support(rng, _chance(rng))
    if rng.random() < 0.25:
        chance = _with_maxima(rng, chance)
    return _handed_over(rng, _host(rng, chance))


def limits(rng: Generator) -> Case:
    """Two or three reserves, each the limit of its own row, which may well reach the bounds."""
    size = pick(rng, 2, 2, 3)
    chance = _chance(rng, KINDS[0], size=size, count=pick(rng, 6, 10, 15, 24))
    a0 = rng.normal(size=(size, chance.samples.shape[1]))
    if rng.random() < 0.4:
        a0[1] = -a0[0]
    elif rng.random() < 0.5:
        a0 = np.eye(a0.shape[1])[np.arange(size) % a0.shape[1]]
    chance = on_support(
        rng, replace(chance, **_limits_on(a0), radius=pick(rng, 0.003, 0.02, 0.05, 0.2))
    )
    model = Model(rng.uniform(0.2, 2, size), np.full(size, -25.0), np.full(size, 25.0), (chance,))
    return _handed_over(rng, model, pick(rng, "refine", "exact", "exact"))


def reserves(rng: Generator) -> Case:
    """A dispatch in small: a share, a reserve and a rating, in rows on one total and on lines."""
    chance = _chance(rng, count=pick(rng, 8, 12, 20, 40), dimension=pick(rng, 1, 2, 2, 3))
    dimension = chance.samples.shape[1]
    total, (share, reserve, rating) = rng.uniform(0.5, 1.5, dimension), np.eye(3)
    rows = []  # Each is a0, a1, b0 and b1.
    for sign in (1, -1)[: pick(rng, 1, 2, 2)]:
        own = np.outer(sign * total, share)
        rows.append((0 * total, own, rng.normal(0, 0.2), reserve * rng.uniform(0.5, 2)))
        if rng.random() < 0.6:  # A second unit takes the rest.
            rows.append((sign * total, -own, rng.uniform(0, 2), reserve * rng.uniform(0.2, 1)))
    for _ in range(pick(rng, 1, 1, 2)):
        line, response = rng.normal(size=dimension), np.outer(total, share) * rng.normal()
        a0, a1 = pick(rng, *[(line, response)] * 3, (line, 0 * response))
        if rng.random() < 0.15:  # Two terms, as with curtailment.
            a0, a1 = 0 * line, response + np.outer(line, reserve) / 4
        for sign in (1, -1)[: pick(rng, 1, 2)]:
            rows.append((sign * a0, sign * a1, rng.normal(0, 0.3), rating + rng.normal() * share))
    a0, a1, b0, b1 = map(np.array, zip(*rows, strict=True))
    chance = replace(chance, a0=a0, a1=a1, b0=b0, b1=b1, risk=pick(rng, 0.1, 0.2, 0.25, 0.4, 0.7))
    chance = replace(chance, radius=chance.radius * pick(rng, 0.3, 1))
    model = Model(
        cost=np.append(rng.normal(), rng.uniform(0.3, 2, 2)),
        lower=np.array([pick(rng, 0, 0, -1.5), -5, -5.0]),
        upper=np.array([pick(rng, 1, 1, 2), 20, pick(rng, 25, 25, 3.0)]),
        chances=(_perhaps_on_support(rng, chance),),
        quadratic=rng.uniform(0, 0.5, 3) if rng.random() < 0.15 else None,
        integers=(1,) if rng.random() < 0.15 else (),
    )
    method = pick(rng, "refine", "exact", "exact")
    return replace(case_of(rng, model, _units(rng, model), methods=(method,)), time_limit=1.0)


def individual(rng: Generator) -> Case:
    """Rows that each hold by themselves, of which some are maxima or bands."""
    chance = _chance(rng, pick(rng, KINDS[1], KINDS[3]))
    if not chance.is_constant and rng.random() < 0.5:  # Rows z(x)·uᵀξ, which have a closed form.
        factors = rng.normal(size=(len(chance.b0), 1, 3)) * [1, 1, 0]
        chance = replace(chance, a1=chance.a0[:, :, None] * factors)
    if rng.random() < 0.5:
        chance = _with_maxima(rng, chance)
    chance = replace(_perhaps_on_support(rng, chance), joint=False)
    return _handed_over(rng, _host(rng, chance))


def bands(rng: Generator) -> Case:
    """So many individual bands that they are taken together, on a shared centre and width."""
    count, chance = pick(rng, 14, 18), _chance(rng, count=6, dimension=2)
    a0 = rng.normal(size=(count, 2))
    if rng.random() < 0.6:
        a0 *= np.eye(2)[rng.integers(2, size=count)]
    a0 /= np.linalg.norm(a0, axis=1, keepdims=True)  # So that most of them nearly bind.
    centres, widths = np.pad(a0, [(0, 0), (0, 1)]), np.outer(rng.uniform(0.9, 1, count), [0, 0, 1])
    chance = replace(
        chance,
        a0=np.vstack([a0, -a0]),
        a1=np.zeros((2 * count, 2, 3)),
        b0=np.zeros(2 * count),
        b1=np.vstack([widths + centres, widths - centres]),
        maxima=tuple((k, count + k) for k in range(count)),
        spelling="abs",
        joint=False,
    )
    if rng.random() < 0.4 and np.count_nonzero(a0) == count:  # Other supports take a second.
        chance = on_support(rng, chance, polyhedral=0)
    model = boxed(rng, chance, reach=25)
    model.lower[:2] = -2
    method = pick(rng, "refine", "refine", "refine", "exact")
    case = case_of(rng, model, _units(rng, model), methods=(method,))
    return replace(case, time_limit=1.0)


def large(rng: Generator) -> Case:
    """Enough samples and coordinates that rows are generated, and not all written at once."""
    count, dimension = pick(rng, 40, 80, 150), pick(rng, 2, 4, 6)
    if rng.random() < 0.5:
        loss = _loss(rng, pick(rng, [1], [2], [3], [2, 2]), count=count, dimension=dimension)
        return _measured(rng, (), [Measure(loss)])
    chance = on_support(rng, _chance(rng, count=count, dimension=dimension))
    chance = replace(chance, risk=pick(rng, 0.0, 0.05, 0.1, 0.25), joint=rng.random() < 0.8)
    return _handed_over(rng, _host(rng, chance), pick(rng, "cvar", "cvar", "bonferroni"))


def crowded(rng: Generator) -> Case:
    """One or two limits against many samples, of which only the nearest get true distances."""
    size, count = pick(rng, 1, 1, 2), pick(rng, 37, 60, 93)
    chance = _chance(rng, KINDS[0], size=size, count=count, dimension=pick(rng, 2, 3))
    a0 = rng.normal(size=(size, chance.samples.shape[1]))
    ball = {"radius": pick(rng, 0.003, 0.02, 0.05, 0.2), "risk": pick(rng, 0.03, 0.05, 0.1)}
    chance = on_support(rng, replace(chance, **_limits_on(a0), **ball), polyhedral=0.2)
    model = Model(rng.uniform(0.2, 2, size), np.full(size, -9.0), np.full(size, 12.0), (chance,))
    return _handed_over(rng, model, pick(rng, "refine", "refine", "exact"))


def conic(rng: Generator) -> Case:
    """An exponential, power or semidefinite cone, at times with a support or a term."""
    case = cones(rng)
    (chance,) = case.model.chances
    if rng.random() < 0.5 and not chance.terms:
        chance = replace(on_support(rng, chance), joint=rng.random() < 0.7)
    terms = ()
    if rng.random() < 0.25 and np.isfinite(case.model.upper[0]):
        terms = (Measure(_loss(rng, _short(rng)), weight=0.3),)
    model = replace(case.model, chances=(chance,), measures=terms)
    is_plain = case.methods[0] in ("cvar", "bonferroni") and not model.integers
    if is_plain and rng.random() < 0.15:
        return replace(case, model=model, units=Units(), reformulated=True)
    return replace(case, model=model, time_limit=2.0)


def never(rng: Generator) -> Case:
    """Risk 0: on the samples, near them, or on the whole support."""
    chance = replace(_chance(rng), risk=0.0, joint=rng.random() < 0.8)
    if rng.random() < 0.25:
        chance = _with_maxima(rng, chance)
    if rng.random() < 0.25:
        chance = replace(on_support(rng, chance, closed=1), radius=1e3, is_auto=True)
    elif rng.random() < 0.8:
        chance = on_support(rng, chance, closed=0.9)
    return _handed_over(rng, _host(rng, chance))


def hard_to_meet(rng: Generator) -> Case:
    """A margin so small that the least risk is seldom 0."""
    chance = replace(_perhaps_on_support(rng, _chance(rng)), joint=rng.random() < 0.7)
    model = boxed(rng, chance)
    model = replace(model, upper=np.array([1, 1, rng.uniform(-1, 2)]), lower=np.array([0, 0, -2.0]))
    return case_of(rng, model, _units(rng, model), methods=(pick(rng, *METHODS),))


def measures(rng: Generator) -> Case:
    """One or two terms and no chance constraint: a maximum, or a short sum of them."""
    terms = [_measure(rng, _loss(rng, _short(rng))) for _ in range(pick(rng, 1, 1, 1, 2))]
    return _measured(rng, (), terms)


def long_sums(rng: Generator) -> Case:
    """More pieces than are multiplied out."""
    loss = _loss(rng, [3] * 4 if rng.random() < 0.8 else [2] * 7, count=3, apart=rng.random() < 0.6)
    if rng.random() < 0.75:
        loss = replace(loss, p=1, norm=pick(rng, 1, 1, loss.norm))
    return _measured(rng, (), [Measure(loss)])


def beside(rng: Generator) -> Case:
    """A term on the uncertainty of a chance constraint, with that one's ball or its own."""
    chance = _chance(rng, count=5)
    chance = replace(_perhaps_on_support(rng, chance), joint=rng.random() < 0.85)
    rows = _loss(rng, _short(rng), dimension=chance.samples.shape[1])
    kept = {name: getattr(rows, name) for name in ("a0", "a1", "b0", "b1", "maxima", "risk")}
    loss = replace(chance, **kept, joint=True)
    if rng.random() < 0.6:
        return _measured(rng, (chance,), [Measure(loss, ball="shared")])
    loss = replace(loss, radius=rows.radius, p=rows.p, norm=rows.norm)
    return _measured(rng, (chance,), [Measure(loss, ball="beside")])


def on_support(
    rng: Generator, chance: Chance, closed: float = 0.75, polyhedral: float = 0.4
) -> Chance:
    """Clip the samples to a box, each of whose sides is there with probability `closed`."""
    dimension = chance.samples.shape[1]
    lower, upper = (
        sign * np.where(rng.random(dimension) < closed, rng.uniform(0.2, 2, dimension), np.inf)
        for sign in (-1, 1)
    )
    if dimension > 1 and rng.random() < 0.12:
        lower[0] = upper[0] = pick(rng, 0.0, 0.7)
    samples = np.clip(chance.samples, lower, upper)
    support = Support(lower, upper, given=pick(rng, "bounds", "bounds", "support", "each"))
    # The oracle has distances to a polyhedron in the plane, and worst means in any dimension.
    is_known = (dimension == 2 and chance.scales.all() and lower[0] < upper[0]) or chance.risk == 1
    if is_known and rng.random() < polyhedral:
        C = rng.normal(size=(pick(rng, 1, 2, 3), dimension))
        d = (samples @ C.T).max(axis=0) + pick(rng, 0, 0.1, 0.5)
        support = Support(lower, upper, C, d)
    return replace(chance, samples=samples, support=support)


def _limits_on(a0: np.ndarray) -> dict[str, np.ndarray]:
    """The rows a0 @ ξ ≤ x."""
    size = len(a0)
    return {"a0": a0, "a1": np.zeros((*a0.shape, size)), "b0": np.zeros(size), "b1": np.eye(size)}


def _perhaps_on_support(rng: Generator, chance: Chance) -> Chance:
    return on_support(rng, chance) if rng.random() < 0.5 else chance


def _chance(
    rng: Generator, kind: str = "", *, size: int = 3, count: int = 0, dimension: int = 0
) -> Chance:
    count, dimension = count or pick(rng, 1, 4, 6, 8, 10, 12), dimension or pick(rng, 1, 2, 2, 3)
    chance = random_chance(rng, kind or pick(rng, *KINDS), size, count, dimension)
    chance = replace(chance, p=pick(rng, *_ORDERS), radius=pick(rng, 0, 0.003, 0.03, 0.1, 0.3, 1))
    if rng.random() < 0.25:
        weights = rng.random(count) + 0.1
        weights[1:2] *= pick(rng, 0, 1, 1)
        chance = replace(chance, weights=weights / weights.sum())
    if rng.random() < 0.2:  # Ties, and samples at the origin.
        chance = replace(chance, samples=chance.samples.round())
    if rng.random() < 0.3:
        scale = rng.uniform(0.5, 2, dimension)
        scale[0] *= dimension == 1 or rng.random() < 0.7
        chance = replace(chance, scale=scale)
    return chance


def _with_maxima(rng: Generator, chance: Chance) -> Chance:
    """Write all the rows as one maximum, or make each a band."""
    count, spelling = len(chance.b0), pick(rng, "maximum", "minimum", "abs", "abs")
    if count > 1 and rng.random() < 0.4:
        return replace(chance, maxima=(tuple(range(count)),), spelling=spelling)
    both = chance.with_rows([*range(count)] * 2)
    both.a0[count:] *= -1
    both.a1[count:] *= -1
    both.b1[count:, :-1] *= pick(rng, -1, 1)
    maxima = tuple((k, count + k) for k in range(count))
    return replace(both, maxima=maxima, spelling=spelling, joint=chance.joint)


def _host(rng: Generator, chance: Chance) -> Model:
    model = replace(boxed(rng, chance, reach=25), maximise=rng.random() < 0.2)
    kind = pick(rng, "tight", "free", "integer", "quadratic", "signed", "plain", "plain")
    if kind == "tight":
        model.upper[-1] = rng.uniform(0, 3)
    elif kind == "free":
        model.lower[-1], model.upper[-1] = -np.inf, np.inf
        model.upper[0] = pick(rng, 2, np.inf)
    elif kind == "integer":
        return replace(model, integers=(0,))
    elif kind == "quadratic":
        return replace(model, quadratic=rng.uniform(0, 0.5, 3))
    elif kind == "signed":
        model.lower[:2] = -2
    return model


def _short(rng: Generator) -> list[int]:
    """How many pieces each maximum has."""
    return pick(rng, [1], [2], [2], [3], [2, 2], [1, 2, 3], [2, 2, 2])


def _loss(
    rng: Generator, sizes: list[int], *, count: int = 0, dimension: int = 0, apart: bool = False
) -> Chance:
    dimension = len(sizes) if apart else dimension or pick(rng, 1, 2, 3, 5)
    chance, rows = _chance(rng, count=count, dimension=dimension), sum(sizes)
    seen = np.eye(dimension).repeat(sizes, axis=0) if apart else np.ones((rows, dimension))
    if sizes[0] > 1 and rng.random() < 0.3:  # A piece without uncertainty, as `pos` has.
        seen[0] = 0
    varies = pick(rng, 0, 0.5, 0.5) * np.array([1, 1, 0])
    chance = replace(
        chance,
        a0=rng.normal(size=seen.shape) * seen,
        a1=rng.normal(size=(*seen.shape, 3)) * seen[:, :, None] * varies,
        b0=rng.normal(size=rows),
        b1=rng.normal(size=(rows, 3)) * [1, 1, 0.1],
        maxima=tuple(tuple(k.tolist()) for k in np.split(np.arange(rows), np.cumsum(sizes)[:-1])),
        spelling=pick(rng, "maximum", "minimum", "abs"),
        risk=1.0,
    )
    return replace(_perhaps_on_support(rng, chance), risk=pick(rng, 1.0, 1.0, 0.05, 0.25, 0.6))


def _measure(rng: Generator, loss: Chance) -> Measure:
    if rng.random() < 0.8:
        return Measure(loss, weight=rng.uniform(0.5, 2))
    loss = replace(loss, radius=0.0)
    if loss.risk < 1:
        return Measure(loss, ball="none")
    squares = loss.combined(rng.normal(0, 0.5, (2, len(loss.b0))))
    return Measure(loss, squares=squares, ball="none")


def _measured(rng: Generator, chances: tuple[Chance, ...], terms: list[Measure]) -> Case:
    """The last term may be limited, to about its value at some decision."""
    reach = np.array([2.0, 2.0, 25.0 if chances else 2.0])
    model = Model(np.append(rng.normal(size=2), 1.0), -reach, reach, chances)
    if rng.random() < 0.35:
        try:
            limit = terms[-1].value(rng.uniform(-1, 1, 3)) - pick(rng, 0, 0, 2)
        except convex.UndecidedError:
            limit = 1.0
        terms[-1] = replace(terms[-1], limit=limit)
    kind = pick(rng, "integer", "free", "row", "quadratic", "plain", "plain", "plain")
    if kind == "integer":
        model = replace(model, integers=(0,), lower=model.lower * [0, 1, 1])
    elif kind == "free":
        model.lower[0], model.upper[0] = -np.inf, np.inf
    elif kind == "row":
        model = replace(model, rows=(Row(np.array([1.0, 1, 0]), 1.0, equality=True),))
    elif kind == "quadratic":
        model = replace(model, quadratic=rng.uniform(0, 0.5, 3))
    model = replace(model, measures=tuple(terms), maximise=rng.random() < 0.2)
    if kind == "free" and chances:  # Only the convex methods have an oracle for "unbounded".
        return _handed_over(rng, model, pick(rng, "cvar", "bonferroni"))
    return _handed_over(rng, model)


def _units(rng: Generator, model: Model) -> Units:
    if rng.random() < 0.4:
        return Units()
    data, others, cost = (pick(rng, 1.0, any_size(rng)) for _ in range(3))
    decisions = np.append(np.full(model.size - 1, pick(rng, others, data)), data)
    decisions[list(model.integers)] = 1
    origin, coordinates = pick(rng, 0.0, 0.0, 0.0, 100.0), pick(rng, 1.0, 1.0, 1.0, 1.0, 100.0)
    return Units(data, decisions, pick(rng, cost, data), coordinates, origin)


def _handed_over(rng: Generator, model: Model, method: str = "") -> Case:
    """To `solve` at any size, or to `reformulate` where the library can solve what it writes."""
    method, front_end = method or pick(rng, *METHODS), any_front_end(rng)
    balls = [*model.chances, *(measure.loss for measure in model.measures)]
    is_linear = model.quadratic is None and not any(m.squares for m in model.measures)
    is_linear &= all(c.radius == 0 or (c.norm != 2 and c.p in (1, np.inf)) for c in balls)
    is_mip = method == "exact" or bool(model.integers)
    is_short = all(len(measure.pieces.b0) <= 64 for measure in model.measures)
    is_solvable = is_linear or (front_end == "cvxpy" and not is_mip)
    if method != "refine" and model.is_boxed and is_short and is_solvable and rng.random() < 0.3:
        return case_of(rng, model, Units(), front_end, methods=(method,), reformulated=True)
    style = pick(rng, "numbers", "numbers", "numbers", "parameters", "frame", "series")
    if not all(chance.joint for chance in model.chances) and style in ("frame", "series"):
        style = "numbers"
    case = case_of(rng, model, _units(rng, model), front_end, methods=(method,), style=style)
    return replace(case, is_bounded=model.is_boxed, time_limit=2.0)
