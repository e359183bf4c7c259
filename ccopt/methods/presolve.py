"""Put a program in the form that the methods assume, and its decision back in the user's."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Ints
from ccopt.methods.outcome import Outcome
from ccopt.program.program import Decision, Program
from ccopt.program.scaling import Like, Scaling, rescale


@dataclass(frozen=True, eq=False)
class Presolved:
    """`program` is rescaled, with no sample of weight 0 and no chance row without uncertainty."""

    program: Program
    scaling: Scaling
    _original: Program
    _certain: list[Ints]  # For each original constraint, the rows that went to the host.

    def restore(self, outcome: Outcome) -> Outcome:
        return replace(
            outcome,
            decision=None if outcome.decision is None else self._restored(outcome.decision),
            bound=None if outcome.bound is None else outcome.bound * self.scaling.objective,
        )

    def _restored(self, decision: Decision) -> Decision:
        decision = self.scaling.restore(decision)
        duals = decision.duals
        if duals is None:
            return decision
        counts = [len(self._original.host.row_lower), *map(len, self._certain)]
        rows, *moved = np.split(duals.rows, np.cumsum(counts)[:-1])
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


def presolve(program: Program, like: Like = None) -> Presolved:
    host, chances, certain, moved = program.host, [], [], []
    for chance in program.chances:
        uncertain = chance.rows.fixed.any(axis=1) | (chance.rows.term_counts > 0)
        certain.append(np.flatnonzero(~uncertain))
        if not uncertain.all():
            moved.append(
                (chance.rows.rhs_matrix[certain[-1]], -chance.rows.rhs_offset[certain[-1]])
            )
            chance = chance.take_rows(np.flatnonzero(uncertain))
        weights = chance.samples.weights
        if weights is not None and not weights.all():
            chance = chance.with_samples(chance.samples.take(weights > 0))
        if (
            chance.size
            and not chance.ball.scales.all()
            and not chance.ball.norms(chance.rows.reference).any()
        ):
            chance = chance.with_radius(0.0)  # Nothing that the rows depend on can move.
        if chance.size:
            chances.append(chance.centred())
    if moved:
        matrices, limits = zip(*moved, strict=True)
        lower = np.concatenate([host.row_lower, *limits])
        added = len(lower) - len(host.row_lower)
        host = replace(
            host,
            matrix=sparse.vstack([host.matrix, *matrices], format="csr"),
            row_lower=lower,
            row_upper=np.concatenate([host.row_upper, np.full(added, np.inf)]),
        )
    if host.integer.any():
        lower = np.where(host.integer, np.ceil(host.lower - 1e-9), host.lower)
        upper = np.where(host.integer, np.floor(host.upper + 1e-9), host.upper)
        host = replace(host, lower=lower, upper=upper)
    return Presolved(
        *rescale(replace(program, host=host, chances=tuple(chances)), like), program, certain
    )
