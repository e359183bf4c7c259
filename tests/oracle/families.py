"""Families of random models, each aimed at one way in which an answer can be wrong."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from oracle.description import Chance, Model, Row, Units
from oracle.formulas import MAPS, PRODUCTS, SHAPE, Formula
from oracle.generate import KINDS, Case, random_chance
from oracle.terms import ATOMS, Term

_SMALLEST, _LARGEST = -6, 9  # Powers of ten.
# By front end, each solver's options for a loose gap. None where it takes no integers.
_SOLVERS = {
    "cvxpy": {
        "HIGHS": {"mip_rel_gap": 0.2},
        "SCIPY": {"scipy_options": {"mip_rel_gap": 0.2}},
        "SCIP": {"scip_params": {"limits/gap": 0.2}},
        "CLARABEL": None,
        "SCS": None,
        "OSQP": None,
    },
    "pyomo": {
        "highs": {"mip_rel_gap": 0.2},
        "appsi_highs": {"mip_rel_gap": 0.2},
        "scip_direct": {"limits/gap": 0.2},
    },
}


def convex_terms(rng: Generator) -> Case:
    """An atom that binds, in the objective, an ordinary row or a chance row, at any size."""
    front_end = any_front_end(rng)
    names = [name for name, atom in ATOMS.items() if getattr(atom, front_end) and atom.degree]
    names = [name for name in names if not ATOMS[name].is_conic]
    odds = np.array([1 if ATOMS[name].degree == 1 else 2.5 for name in names])
    return _binding(rng, _term(rng, str(rng.choice(names, p=odds / odds.sum()))), front_end)


def cones(rng: Generator) -> Case:
    """The same with an exponential, power or semidefinite cone."""
    name = pick(rng, *(name for name, atom in ATOMS.items() if atom.is_conic))
    return _binding(rng, _term(rng, name), "cvxpy")


def _binding(rng: Generator, term: Term, front_end: str) -> Case:
    place = pick(rng, "objective", "row", "chance")
    # The costs push the first two decisions against the term, and the third is a margin.
    at_one, at_two = term.value(np.array([[1.0, 1, 0], [2, 2, 0]]))
    is_rising = at_two >= at_one
    chance = _chance(rng, pick(rng, KINDS[0], *KINDS))
    model = Model(
        cost=np.append(rng.uniform(0.3, 1.5, 2) * (-1 if is_rising else 1), 1.0),
        lower=np.zeros(3),
        upper=np.array([3.0, 3.0, np.inf]),
        chances=(replace(chance, b0=chance.b0 - 3),),
        integers=(1,) if rng.random() < 0.12 else (),
        maximise=rng.random() < 0.25,
    )
    if place == "objective":
        model = replace(model, terms=(term,))
    elif place == "row":
        model = replace(model, rows=(Row(np.zeros(3), float(at_one) + 0.1, terms=(term,)),))
    elif term.atom.concave and chance.is_constant:  # As in ξ ≤ √w.
        model = model.with_chances(terms=(term,), b0=0 * chance.b0, b1=0 * chance.b1)
    else:
        model = model.with_chances(terms=(term,))
    if not model.integers and _bounds_the_cost(term, place, is_rising) and rng.random() < 0.7:
        model = replace(model, upper=np.full(3, np.inf))
        if term.name == "sqrt" and not term.offset.any() and rng.random() < 0.5:
            model = replace(model, lower=np.array([-np.inf, -np.inf, 0]))  # Its domain remains.
    style = pick(rng, "numbers", "numbers", "parameters", "cones")
    if style == "cones" and term.name == "quad_over_lin" and term.offset.any():
        style = "numbers"  # A rotated cone's larger side is a product of variables, not of sums.
    return case_of(rng, model, _term_units(rng, model, term), front_end, style=style)


def _term(rng: Generator, name: str) -> Term:
    atom = ATOMS[name]
    weight = rng.uniform(0.5, 1.5) * (-1 if atom.concave else 1)
    if rng.random() < 0.5:
        return Term(name, np.eye(2, 3), np.zeros(2), weight)
    low = 0.1 if atom.positive else -1
    return Term(name, rng.uniform(low, 1, (3, 3)) * [1, 1, 0], rng.uniform(low, 1, 3), weight)


def _bounds_the_cost(term: Term, place: str, is_rising: bool) -> bool:
    """Whether the cost is bounded without upper bounds, by the term's slope far away."""
    shares, far = np.linspace(0, 1, 201), 1e6
    slope = term.value(far * np.column_stack([shares, 1 - shares, 0 * shares])).min() / far
    if is_rising:
        return slope > (0.1 if place == "row" else 100)
    return place != "objective" or slope > -0.1


def _term_units(rng: Generator, model: Model, term: Term) -> Units:
    """The term's argument or its value has the drawn size, and the other at most its square."""
    degree, size = term.atom.degree or 1, any_size(rng)
    argument = size ** (1 / degree if 0 < degree < 1 else min(1, 2 / abs(degree)))
    data = argument**degree if model.chances[0].terms else pick(rng, 1.0, size)
    decisions = np.array([argument, 1 if model.integers else argument, data])
    return Units(data, decisions, pick(rng, 1.0, size, argument, argument**degree))


def portfolio(rng: Generator) -> Case:
    """Amounts in a currency, with limits on the variance and on the loss."""
    n = int(rng.integers(4, 8))
    spread = rng.uniform(0.5, 1.5, n)
    returns = rng.normal(0.1 * spread, spread, (int(rng.choice([30, 100])), n))
    loss = Chance(
        returns, np.zeros((1, n)), -np.eye(n)[None], np.full(1, 3.0), np.zeros((1, n)), 0.1, 0.01
    )
    name = pick(rng, "quad_form", "sum_squares", "root of a form")
    variance = Term(name, np.diag(spread), np.zeros(n), 1.0)
    limit = 1.2 * float(variance.value(np.full(n, 1 / n)))
    rows = Row(np.ones(n), 1.0, equality=True), Row(np.zeros(n), limit, terms=(variance,))
    model = Model(-spread, np.zeros(n), np.full(n, np.inf), (loss,), rows=rows, maximise=True)
    wealth = any_size(rng)
    return case_of(
        rng, model, Units(0.01, wealth, wealth / 1000, chance_rows=wealth), methods=_quick(rng)
    )


def affine_atoms(rng: Generator) -> Case:
    """Chance rows that pass through one or two affine atoms."""
    while True:
        formula = Formula(
            product=pick(rng, "none", "none", *PRODUCTS),
            maps=tuple(rng.choice(list(MAPS), rng.integers(1, 3)).tolist()),
            y=rng.normal(0, 0.5, (np.prod(SHAPE), 4)) * [1, 1, 0, 1],
            z=rng.normal(0, 0.5, (9, 4)) * [1, 1, 0, 1],
            margin=np.array([[0.0, 0, 1, 0]]),
        )
        chance = _chance(rng, KINDS[0], dimension=np.prod(SHAPE))
        chance = replace(chance, formula=formula, **formula.coefficients())
        if len(chance.uncertain_rows):
            break
    model = boxed(rng, chance, reach=200)
    return case_of(rng, model, _units(rng), style=pick(rng, "numbers", "parameters"))


def labels(rng: Generator) -> Case:
    """pandas samples, weights and operands whose labels stand in different orders."""
    chance = _chance(rng, pick(rng, *KINDS), dimension=3)
    if rng.random() < 0.5:
        weights = rng.random(len(chance.samples))
        chance = replace(chance, weights=weights / weights.sum())
    return case_of(rng, boxed(rng, chance), _units(rng), style=pick(rng, "series", "frame"))


def big_m(rng: Generator) -> Case:
    """Sites that supply only if they are opened, by a big-M of up to 1e12."""
    n, towns = int(rng.integers(3, 7)), int(rng.integers(1, 3))
    flows = n * towns
    supply = np.hstack([np.tile(np.eye(towns), n), np.zeros((towns, n))])
    links = np.hstack([np.eye(n).repeat(towns, axis=1), -100 * np.eye(n)])
    model = Model(
        cost=np.append(rng.uniform(0.1, 0.5, flows), rng.uniform(2, 20, n)),
        lower=np.zeros(flows + n),
        upper=np.append(np.full(flows, np.inf), np.ones(n)),
        chances=(_demands(rng, supply),),
        integers=tuple(range(flows, flows + n)),
        rows=tuple(Row(link, 0.0, switch=flows + i) for i, link in enumerate(links)),
    )
    return case_of(rng, model, Units(big_m=10.0 ** pick(rng, 2, 4, 6, 7, 8, 9, 10, 10)))


def integers(rng: Generator) -> Case:
    """Only integers, few enough to list. Costs, limits and samples are often whole, and so tie."""
    size, top = pick(rng, (2, 12), (3, 6), (4, 4), (5, 2), (8, 1))
    chances = []
    for _ in range(pick(rng, 1, 1, 1, 2)):
        count = pick(rng, 5, 10, 20, 40)
        chance = random_chance(rng, pick(rng, *KINDS, "constant rows"), size, count, 3)
        if rng.random() < 0.7:
            step = pick(rng, 1, 0.5, 0.3)
            chance = replace(chance, b1=step * (chance.b1 / step).round())
        if rng.random() < 0.5:
            whole = {name: getattr(chance, name).round() for name in ("samples", "a0", "a1", "b0")}
            chance = replace(chance, **whole)
        if rng.random() < 0.2:
            weights = rng.integers(1, 4, count)
            chance = replace(chance, weights=weights / weights.sum())
        if rng.random() < 0.2:
            chance = replace(chance, scale=rng.permutation([pick(rng, 0, 0.5), 1, 3]))
        chances.append(chance)
    cost = rng.uniform(-0.5, 2, size).round(pick(rng, 0, 1, 9))
    total = Row(np.ones(size), size * top // 2 + 1, equality=rng.random() < 0.3)
    lower, upper = np.full(size, pick(rng, 0.0, 0.0, -1.0)), np.full(size, float(top))
    # Pyomo gives no value to a variable that the model never mentions.
    is_used = np.any([c.a1.any(axis=(0, 1)) | c.b1.any(axis=0) for c in chances], axis=0)
    cost = np.where(is_used | (cost != 0), cost, 1.0)
    model = Model(
        cost, lower, upper, tuple(chances), None, tuple(range(size)), (total,) * pick(rng, 0, 1)
    )
    units = Units(pick(rng, 1.0, any_size(rng)), 1.0, pick(rng, 1.0, any_size(rng)))
    return case_of(rng, model, units)


def wide(rng: Generator) -> Case:
    """Up to 150 coordinates, in two rows whose norms are proportional but for one coordinate."""
    d = pick(rng, 20, 60, 120, 150)
    a1 = np.stack([np.eye(d, d + 2), pick(rng, 1, 2) * np.eye(d, d + 2)])
    odd = rng.integers(d)
    faint = pick(rng, 1, 0.1, 0.1)  # At most points, a faint coordinate is not the largest.
    a1[:, odd] *= faint
    a1[rng.integers(2), odd] *= pick(rng, 0, 0, 0.5, 0.99, 1)
    chance = Chance(
        rng.uniform(0.5, 1.5, (10, d)), np.zeros((2, d)), a1, np.zeros(2), np.eye(2, d + 2, d),
        risk=0.2, radius=0.05, norm=pick(rng, 1, 1, 1, 2, np.inf),
    )  # fmt: skip
    is_odd, is_limit = np.eye(d + 2)[odd], np.eye(2, d + 2, d).sum(axis=0)
    rows = Row(is_odd + is_limit - 1, -1), Row(-is_odd, -0.8 / faint)
    model = Model(is_limit, np.zeros(d + 2), 10 + 40 * is_limit, (chance,), rows=rows)
    if model.is_linear and rng.random() < 0.6:
        return case_of(rng, model, Units(), methods=("exact",), reformulated=True)
    size = any_size(rng)
    methods = pick(rng, ("cvar",), ("bonferroni",), ("cvar", "refine"))
    return case_of(rng, model, Units(1.0, size, size, chance_rows=size), methods=methods)


def named_solvers(rng: Generator) -> Case:
    """A covering problem: badly scaled if continuous, and at times with a loose gap if binary."""
    front_end = any_front_end(rng)
    solver = pick(rng, *_SOLVERS[front_end])
    loose = _SOLVERS[front_end][solver]
    is_binary = loose is not None and rng.random() < 0.6
    n, n_rows = 14, pick(rng, 1, 2, 4)
    if is_binary:
        supply = rng.uniform(0.5, 4, (n_rows, n))
        cost, upper = supply.mean(axis=0) + rng.uniform(0, 0.5, n), np.ones(n)
    else:
        supply = rng.random((n_rows, n)) * 10 ** rng.uniform(-1, 1, n)
        cost, upper = 10 ** rng.uniform(-1, 2, n), np.full(n, np.inf)
    model = Model(
        cost, np.zeros(n), upper, (_demands(rng, supply),), integers=tuple(range(n * is_binary))
    )
    methods = pick(rng, ("cvar",), ("cvar",), ("bonferroni",), ("exact" if loose else "refine",))
    options = loose if is_binary and rng.random() < 0.6 else {}
    if rng.random() < 0.05:  # HiGHS has one pool of threads, which earlier solves have sized.
        solver, options = None, {"threads": pick(rng, 1, 2, 3)}
    units = Units(size := pick(rng, 1.0, any_size(rng)), 1.0 if is_binary else size, size)
    return case_of(
        rng, model, units, front_end, methods=methods, solver=solver, solver_options=options
    )


def reformulated(rng: Generator) -> Case:
    """`reformulate`'s model at unit size, solved by the modelling library alone."""
    if rng.random() < 0.2:
        return case_of(
            rng, _risk_budget(rng), Units(), "cvxpy", methods=("cvar",), reformulated=True
        )
    chance = replace(_chance(rng, pick(rng, *KINDS)), norm=pick(rng, 1, np.inf))
    method = pick(rng, "cvar", "bonferroni", "exact", "exact")
    return case_of(rng, boxed(rng, chance), Units(), methods=(method,), reformulated=True)


def _risk_budget(rng: Generator) -> Model:
    """The least CVaR of a portfolio under a log barrier, for `reformulate`."""
    returns, level = rng.normal(0.001, rng.uniform(0.01, 0.03, 4), (300, 4)), np.eye(5)[4]
    loss = Chance(returns, np.zeros((1, 4)), -np.eye(4, 5)[None], np.zeros(1), level[None], 0.05, 0)
    barrier = Row(np.zeros(5), 0.0, terms=(Term("log", np.eye(4, 5), np.zeros(4), -1.0),))
    lower = np.where(level, -np.inf, 0)
    return Model(level, lower, np.full(5, np.inf), (loss,), rows=(barrier,))


def pick(rng: Generator, *options):
    return options[rng.integers(len(options))]


def any_front_end(rng: Generator) -> str:
    return pick(rng, "cvxpy", "pyomo")


def any_size(rng: Generator) -> float:
    return 10.0 ** int(rng.integers(_SMALLEST, _LARGEST + 1))


def _units(rng: Generator) -> Units:
    """For a boxed model, whose margin has the data's unit."""
    data, others, cost = (pick(rng, 1.0, any_size(rng)) for _ in range(3))
    return Units(data, np.array([others, others, data]), cost)


def _quick(rng: Generator) -> tuple[str, ...]:
    return (pick(rng, "cvar", "cvar", "refine"),)


def case_of(rng: Generator, model: Model, units: Units, front_end: str = "", **fields) -> Case:
    """By default in either front end, and under one method."""
    method = pick(
        rng, "cvar", "cvar", "cvar", "bonferroni", "bonferroni", "refine", "refine", "exact"
    )
    if method == "exact" and not all(chance.has_exact_mip for chance in model.chances):
        method = "refine"
    fields = {"methods": (method,), **fields}
    return Case(
        model, units, front_end or any_front_end(rng), is_bounded=True, time_limit=4.0, **fields
    )


def _chance(rng: Generator, kind: str, dimension: int = 2) -> Chance:
    chance = random_chance(rng, kind, 3, int(rng.integers(6, 13)), dimension)
    return replace(chance, radius=pick(rng, 0, 0.01, 0.1), p=pick(rng, 1, 1, 2, np.inf))


def boxed(rng: Generator, chance: Chance, reach: float = 60) -> Model:
    cost = np.append(rng.uniform(-0.3, 0.8, 2), 1.0)
    return Model(cost, np.array([0.0, 0.0, -reach]), np.array([2.0, 2.0, reach]), (chance,))


def _demands(rng: Generator, supply: np.ndarray) -> Chance:
    """ξ ≤ supply @ x."""
    k, n = supply.shape
    return Chance(
        rng.normal(10, 2, (20, k)), np.eye(k), np.zeros((k, k, n)), np.zeros(k), supply, 0.1, 0.01
    )
