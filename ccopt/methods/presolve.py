"""Put a program in the form that the methods assume, and its decision back in the user's."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats, Ints
from ccopt.data.support import Support
from ccopt.data.tolerances import FAR_TOL
from ccopt.formulations.big_m import level_range
from ccopt.methods.method import Method
from ccopt.methods.outcome import Outcome
from ccopt.program.chance import Chance
from ccopt.program.host import with_rows
from ccopt.program.moments import Moments, with_moments, without_moments
from ccopt.program.program import Decision, Program
from ccopt.program.scaling import Like, Scaling, rescale


@dataclass(frozen=True, eq=False)
class Presolved:
    """`program` is rescaled, with no sample of weight 0 and no chance row without uncertainty."""

    program: Program
    scaling: Scaling
    _original: Program
    _certain: list[Ints]  # For each original constraint, the rows that went to the host.
    _moments: Moments | None  # These may add columns.

    def scaled(self, x: Floats) -> Floats:
        """A point of the original program, as one of this."""
        return (x if self._moments is None else self._moments.extended(x)) / self.scaling.columns

    def original(self, x: Floats) -> tuple[Floats, Floats]:
        """A point of this program in the original's columns, and the sizes of those."""
        sizes = self.scaling.columns[: self._original.host.size]
        return x[: len(sizes)] * sizes, sizes

    def restore(self, outcome: Outcome) -> Outcome:
        return replace(
            outcome,
            decision=None if outcome.decision is None else self._restored(outcome.decision),
            bound=None if outcome.bound is None else outcome.bound * self.scaling.objective,
        )

    def _restored(self, decision: Decision) -> Decision:
        decision, own = self.scaling.restore(decision), slice(self._original.host.size)
        decision, duals = (
            replace(decision, x=decision.x[own], sizes=decision.sizes[own]),
            decision.duals,
        )
        if duals is None:
            return decision
        counts = [len(self._original.host.row_lower), *map(len, self._certain)]
        rows, *moved, _ = np.split(duals.rows, np.cumsum(counts))
        cones = self._original.host.cones
        duals = replace(
            duals,
            bounds=duals.bounds[own],
            cones=duals.cones[: 0 if cones is None else len(cones.offset)],
        )
        kept, chances = iter(duals.chances), []
        for chance, certain, prices in zip(
            self._original.chances, self._certain, moved, strict=True
        ):
            merged = np.zeros(chance.size)
            merged[certain] = -prices
            if len(certain) < chance.size:
                merged[np.delete(np.arange(chance.size), certain)] = next(kept)
            chances.append(merged)
        return replace(decision, duals=replace(duals, rows=rows, chances=tuple(chances)))


def presolve(program: Program, method: Method, like: Like = None) -> Presolved:
    host, chances, certain, moved = program.host, [], [], []
    for chance in program.chances:
        uncertain = chance.rows.fixed.any(axis=1) | (chance.rows.term_counts > 0)
        certain.append(np.flatnonzero(~uncertain))
        if not uncertain.all():
            moved.append(
                (chance.rows.rhs_matrix[certain[-1]], -chance.rows.rhs_offset[certain[-1]])
            )
            chance = chance.take_rows(np.flatnonzero(uncertain))
        if chance.size:
            chances.append(_for_method(chance, method).centred())
    if moved:
        matrices, limits = zip(*moved, strict=True)
        host = with_rows(host, sparse.vstack(matrices, format="csr"), np.concatenate(limits))
    if host.integer.any():
        lower = np.where(host.integer, np.ceil(host.lower - 1e-9), host.lower)
        upper = np.where(host.integer, np.floor(host.upper + 1e-9), host.upper)
        host = replace(host, lower=lower, upper=upper)
    program, original = program.map_losses(_simplified), program
    moments = with_moments(host, program.measures) if program.measures else None
    if moments is not None:
        host = moments.host
        if like is not None and len(moments.offset):
            like = moments.extended(like.x if isinstance(like, Decision) else like)
    measures = without_moments(program.measures)
    program = replace(program, host=host, chances=tuple(chances), measures=measures)
    scaled, scaling = rescale(program.map_losses(Chance.centred), like)
    return Presolved(scaled, scaling, original, certain, moments)


def _for_method(chance: Chance, method: Method) -> Chance:
    """The lower the risk at which the method holds rows, the farther the ball can reach."""
    normalised, least = chance.rows.are_constant, method.cvar_risk and method.cvar_risk(chance)
    if not least or least == chance.risk:
        return _simplified(chance, normalised=normalised)
    simple = _simplified(replace(chance, risk=least), normalised=normalised)
    return replace(simple, risk=chance.risk)


def _simplified(chance: Chance, *, normalised: bool = False) -> Chance:
    """Without samples of weight 0, and without a radius or a support that changes nothing.

    `normalised`: whether a CVaR of the rows divides them by their norms.
    """
    weights = chance.samples.weights
    if weights is not None and not weights.all():
        chance = chance.with_samples(chance.samples.take(weights > 0))
    if not chance.ball.scales.all() and not chance.ball.norms(chance.rows.reference).any():
        chance = chance.with_radius(0.0)  # Nothing that the rows depend on can move.
    if chance.ball.support is None:
        return chance
    is_alike = normalised or chance.size == 1
    support = _within_reach(chance, _reach(chance, is_alike))
    if not support.is_everything and (chance.risk == 1 or (normalised and chance.size > 1)):
        # A near face slows some rows or samples, and so leaves the others to go farther.
        support = _within_reach(chance, _reach(chance, is_alike=False))
    # For rows that gain unequally, the CVaR without any support is a looser one unless p = 1.
    is_gone = support.is_everything and (is_alike or chance.ball.p == 1 or chance.ball.radius == 0)
    return chance.with_samples(replace(chance.samples, support=None if is_gone else support))


def _reach(chance: Chance, is_alike: bool) -> float:
    """The length beyond which a move changes neither the constraint nor, visibly, its CVaR.

    Unless all rows gain alike from a move, the worst CVaR sends little mass very far.
    """
    ball = chance.ball
    shift = ball.tail_shift(chance.risk)
    if ball.is_counting or chance.risk == 0 or (is_alike and chance.risk == 1):
        return shift
    far = (ball.diameter + shift) / FAR_TOL
    return min(far, level_range(chance, np.inf)[1]) if is_alike else far


def _within_reach(chance: Chance, reach: float) -> Support:
    """The faces that some sample can reach, and in a box only those that some row rises towards."""
    ball, rows, values = chance.ball, chance.rows, chance.samples.values
    support = ball.support
    assert support is not None
    with np.errstate(invalid="ignore"):
        has_lower = values.min(axis=0) - support.lower < reach * ball.scales
        has_upper = support.upper - values.max(axis=0) < reach * ball.scales
        rooms = support.limits - (values @ support.matrix.T).max(axis=0)
        faces = rooms < reach * ball.norms(support.matrix)
    if not faces.any():
        varies = np.isin(np.arange(chance.samples.dimension), rows.entries.columns)
        has_lower &= varies | (rows.fixed < 0).any(axis=0)
        has_upper &= varies | (rows.fixed > 0).any(axis=0)
    lower, upper = (
        np.where(has_lower, support.lower, -np.inf),
        np.where(has_upper, support.upper, np.inf),
    )
    return Support(lower, upper, support.matrix[faces], support.limits[faces])
