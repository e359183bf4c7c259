"""The convex approximations "cvar" and "bonferroni"."""

import numpy as np

from ccopt.formulations.formulation import Formulation, WholeFormulation
from ccopt.formulations.pooled_cvar import PooledCVaR, cvar_terms
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.tail_cuts import TailCuts
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.row_generator import RowGenerator
from ccopt.program.chance import ChanceRows
from ccopt.solvers.interface import Solution

# With fewer entries than this, writing every row costs less than a few rounds of finding them.
_WHOLE_ENTRIES = 2_000
_WHOLE_ENTRIES_COLD = 30_000


def cvar(sample_rows: SampleRows, *, whole: bool) -> list[Formulation]:
    """The worst-case CVaR of one constraint: with every row if `whole`, or else lazily."""
    chance = sample_rows.chance
    if chance.size == 1 and (chance.has_constant_rows or not whole):
        cuts = TailCuts(sample_rows, chance.risk, np.arange(1))
        return [] if chance.has_constant_rows else [cuts]  # Its first cut is the closed form.
    return _begun([PooledCVaR(sample_rows, cvar_terms(chance, chance.risk))], whole)


def bonferroni(sample_rows: SampleRows, *, whole: bool) -> list[Formulation]:
    """Each row alone at an equal share of the risk: in closed form, or else by CVaR."""
    chance = sample_rows.chance
    if chance.size == 1 and not chance.has_constant_rows:
        return cvar(sample_rows, whole=whole)
    share = chance.risk / chance.size
    parts: list[WholeFormulation] = [
        ClosedForm(sample_rows, Thresholds(chance, share, joint=False))
    ]
    if not chance.has_constant_rows:
        parts.append(TailCuts(sample_rows, share, np.unique(chance.term_row)))
    return _begun(parts, whole)


def solve_convex(incumbent: Incumbent) -> None:
    incumbent.stage = incumbent.settings.method
    generator = convex_generator(incumbent)
    solution = approximate(incumbent, generator, incumbent.settings.method)
    incumbent.learn_bound(solution)
    if incumbent.best is None:
        incumbent.remark = f"The last solve ended with: {solution.message}."


def convex_generator(incumbent: Incumbent) -> RowGenerator:
    """On Clarabel where every row fits in one solve, and a large cone would take many rounds."""
    chances = incumbent.program.chances
    conic = any(_has_large_cone(chance) for chance in chances)
    small = sum(map(_entries, chances)) <= _WHOLE_ENTRIES_COLD
    return incumbent.generator(interior=conic and small)


def approximate(incumbent: Incumbent, generator: RowGenerator, method: str) -> Solution:
    """Solve an approximation and offer its decision. Its bound holds for the approximation only."""
    build = cvar if method == "cvar" else bonferroni
    cheap_rounds = generator.is_warm and not incumbent.program.host.integer.any()
    entries = sum(map(_entries, incumbent.program.chances))

    def formulate() -> list[Formulation]:
        generator.clear()
        return [
            part
            for sample_rows in generator.sample_rows
            for part in build(
                sample_rows, whole=_is_small(sample_rows.chance, entries, method, cheap_rounds)
            )
        ]

    cutoff = None if incumbent.best is None else incumbent.objective
    return incumbent.solve_safe_model(generator, formulate, cutoff)


def _is_small(chance: ChanceRows, entries: float, method: str, cheap_rounds: bool) -> bool:
    """Whether to write every row at once, in a model with this many entries in all."""
    if method == "bonferroni" and chance.size > 1:
        return chance.has_constant_rows and not cheap_rounds
    if chance.size == 1 and len(chance.term_row) <= 2:
        return not cheap_rounds and entries <= _WHOLE_ENTRIES  # A few cuts are enough.
    return entries <= (_WHOLE_ENTRIES if cheap_rounds and chance.size > 1 else _WHOLE_ENTRIES_COLD)


def _begun(parts: list[WholeFormulation], whole: bool) -> list[Formulation]:
    if not whole:
        return list(parts)
    for part in parts:
        part.complete()
    return []


def _entries(chance: ChanceRows) -> float:
    """About how many entries the sample rows have in all."""
    count = chance.samples.count * (chance.risk if chance.has_constant_rows else 1)
    return count * (3 * chance.size + len(chance.term_row))


def _has_large_cone(chance: ChanceRows) -> bool:
    ball = chance.ball
    return ball.norm == 2 and ball.size > 0 and np.diff(chance.term_starts).max() > 3
