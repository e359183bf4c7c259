"""The convex approximations "cvar" and "bonferroni"."""

import numpy as np

from ccopt.formulations.formulation import Formulation, WholeFormulation
from ccopt.formulations.soft_tail import SoftTail, cvar_terms
from ccopt.formulations.tail_cuts import TailCuts
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.master import Master
from ccopt.methods.search import Search
from ccopt.program.chance import ChanceRows
from ccopt.program.lifted import Lifted
from ccopt.solvers.interface import Solution

# With fewer entries than this, writing every row costs less than a few rounds of finding them.
_WHOLE_ENTRIES = 2_000
_WHOLE_ENTRIES_COLD = 30_000


def cvar(lifted: Lifted, *, whole: bool) -> list[Formulation]:
    """The worst-case CVaR of one constraint: with every row if `whole`, or else lazily."""
    chance = lifted.chance
    if chance.size == 1 and (chance.has_constant_rows or not whole):
        cuts = TailCuts(lifted, chance.risk, np.arange(1))
        return [] if chance.has_constant_rows else [cuts]  # Its first cut is the closed form.
    return _begun([SoftTail(lifted, cvar_terms(chance, chance.risk))], whole)


def bonferroni(lifted: Lifted, *, whole: bool) -> list[Formulation]:
    """Each row alone at an equal share of the risk: in closed form, or else by CVaR."""
    chance = lifted.chance
    if chance.size == 1 and not chance.has_constant_rows:
        return cvar(lifted, whole=whole)
    share = chance.risk / chance.size
    parts: list[WholeFormulation] = [ClosedForm(lifted, Thresholds(chance, share, joint=False))]
    if not chance.has_constant_rows:
        parts.append(TailCuts(lifted, share, np.unique(chance.term_row)))
    return _begun(parts, whole)


def solve_convex(search: Search) -> None:
    search.stage = search.settings.method
    master = convex_master(search)
    solution = approximate(search, master, search.settings.method)
    search.learn_bound(solution)
    if search.best is None:
        search.remark = f"The last solve ended with: {solution.message}."


def convex_master(search: Search) -> Master:
    """On Clarabel where every row fits in one solve, and a large cone would take many rounds."""
    chances = search.program.chances
    conic = any(_has_large_cone(chance) for chance in chances)
    small = sum(map(_entries, chances)) <= _WHOLE_ENTRIES_COLD
    return search.master(interior=conic and small)


def approximate(search: Search, master: Master, method: str) -> Solution:
    """Solve an approximation and offer its decision. Its bound holds for the approximation only."""
    build = cvar if method == "cvar" else bonferroni
    cheap_rounds = master.is_warm and not search.program.host.integer.any()
    entries = sum(map(_entries, search.program.chances))

    def formulate() -> list[Formulation]:
        master.clear()
        return [
            part
            for lifted in master.lifted
            for part in build(lifted, whole=_is_small(lifted.chance, entries, method, cheap_rounds))
        ]

    cutoff = None if search.best is None else search.objective
    return search.solve_safe_model(master, formulate, cutoff)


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
