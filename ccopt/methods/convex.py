"""The convex approximations "cvar" and "bonferroni"."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.aggregated_cvar import AggregatedCVaR, PreviousOptimum
from ccopt.formulations.aggregated_rows import cvar_terms
from ccopt.formulations.clearance import RobustCounterpart
from ccopt.formulations.formulation import Formulation, WholeFormulation
from ccopt.formulations.initial_cuts import InitialCuts
from ccopt.formulations.measures import suits_interior
from ccopt.formulations.multipliers import dualised
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.support_cvar import RowCVaRs, SupportCVaR
from ccopt.formulations.tail_cuts import TailCuts, is_dense, suits_cuts
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.branching import branch_and_cut, branching_cuts, can_branch
from ccopt.methods.ellipsoid import ellipsoid_point
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.row_generator import RowGenerator
from ccopt.program.chance import Chance
from ccopt.program.program import Program
from ccopt.solvers.interface import Ending, Solution

# With fewer entries than this, writing every row costs less than a few rounds of finding them.
_WHOLE_ENTRIES = 2_000
_WHOLE_ENTRIES_COLD = 30_000
_WHOLE_ENTRIES_BRANCHING = 8_000
_NODES_PER_ENTRY = 0.5  # So many nodes take about as long as the solver's search of a whole model.
_SPARE, _DEPTH = 6, 0.6  # A lead is rough, so more samples are seeded, with more of their rows.
_FEW_CONSTRAINTS = 4  # Of more single rows most are slack, and cuts for those cost least.


# The same formulation's last optimum, or else a point near this one.
Lead = PreviousOptimum | Floats | None


def cvar(sample_rows: SampleRows, *, whole: bool, lead: Lead = None) -> list[Formulation]:
    """The worst-case CVaR of one constraint: with every row if `whole`, or else lazily."""
    chance = sample_rows.chance
    terms, is_cold = cvar_terms(chance, chance.risk), not whole and lead is None
    if chance.ball.is_separable:
        sample_rows, lead, is_cold = dualised(sample_rows), None, not whole
        chance = sample_rows.chance
    kind = AggregatedCVaR if chance.ball.support is None else SupportCVaR
    if chance.size == 1 and is_cold and is_dense(chance):
        return [InitialCuts(sample_rows, terms, kind)]
    if chance.size == 1 and kind is AggregatedCVaR and (chance.rows.are_constant or is_cold):
        cuts = TailCuts(sample_rows, chance.risk, np.arange(1))
        return [] if chance.rows.are_constant else [cuts]  # Its first cut is the closed form.
    pooled = kind(sample_rows, terms)
    if is_cold and (chance.size == 1 or (chance.rows.are_constant and kind is AggregatedCVaR)):
        pooled.begin()
    if whole or lead is None:
        return _begun([pooled], whole)
    # For one row, the samples about the level matter more than the last basis.
    if not (isinstance(lead, PreviousOptimum) and chance.size > 1 and pooled.resume(lead)):
        point = lead.x if isinstance(lead, PreviousOptimum) else lead
        pooled.seed(
            point, math.ceil(chance.risk * chance.samples.count) + _SPARE, _DEPTH, is_earlier=True
        )
    return [pooled]


def bonferroni(sample_rows: SampleRows, *, whole: bool, lead: Lead = None) -> list[Formulation]:
    """Each row alone at an equal share of the risk: in closed form, or else by CVaR."""
    chance = sample_rows.chance
    if chance.size == 1 and not chance.rows.are_constant:
        return cvar(sample_rows, whole=whole, lead=lead)
    share = chance.risk / chance.size
    parts: list[WholeFormulation] = [
        ClosedForm(sample_rows, Thresholds(chance, share, joint=False))
    ]
    if not chance.rows.are_constant:
        each = TailCuts if chance.ball.support is None else RowCVaRs
        parts.append(each(sample_rows, share, np.unique(chance.rows.term_row)))
    return _begun(parts, whole)


@dataclass(frozen=True)
class Approximation:
    convexify: Callable[..., list[Formulation]]
    is_joint: bool  # Whether it holds all rows by one CVaR, or each by itself.

    def formulate(
        self, sample_rows: SampleRows, *, whole: bool, lead: Lead = None
    ) -> list[Formulation]:
        if sample_rows.chance.risk == 0:
            return _begun([RobustCounterpart(sample_rows)], whole)
        return self.convexify(sample_rows, whole=whole, lead=lead)

    def write(self, program: Program, place: int, sample_rows: SampleRows) -> None:
        self.formulate(sample_rows, whole=True)

    def cvar_risk(self, chance: Chance) -> float | None:
        if self.is_joint:
            return chance.risk
        return None if chance.size == 1 and chance.rows.are_constant else chance.risk / chance.size


CVAR, BONFERRONI = Approximation(cvar, True), Approximation(bonferroni, False)


def solve_convex(approximation: Approximation, incumbent: Incumbent) -> None:
    solution = approximate(incumbent, approximation)
    incumbent.learn_bound(solution)
    if incumbent.best is None:
        incumbent.note(f"The last solve ended with: {solution.message}.")


def approximate(incumbent: Incumbent, approximation: Approximation) -> Solution:
    """Solve an approximation and offer its decision. Its bound holds for the approximation only."""
    chances = incumbent.program.chances
    entries = sum(map(_entries, chances))
    # On Clarabel where every row fits in one solve, and cuts would take many rounds.
    has_slow_cones = any(map(_has_large_cone, chances)) and not _only_compares(incumbent)
    is_hard_to_cut = suits_interior(incumbent.program) or has_slow_cones
    interior = entries <= _WHOLE_ENTRIES_COLD and is_hard_to_cut
    generator = incumbent.generator(interior=interior)
    if _suits_branching(chances) and can_branch(generator):
        return _by_branching(incumbent, generator, approximation)
    return _by_solver(incumbent, generator, approximation)


def _by_branching(
    incumbent: Incumbent, generator: RowGenerator, approximation: Approximation
) -> Solution:
    """Tail cuts in a search of our own. If that takes long, the solver's own search takes over."""

    def formulate() -> list[Formulation]:
        generator.clear()
        parts: list[Formulation] = []
        for rows in generator.sample_rows:
            if rows.chance.rows.are_constant:
                parts += approximation.formulate(rows, whole=True)
            else:
                parts.append(branching_cuts(rows, rows.chance.risk))
        return parts

    # Many such constraints mean an assignment, whose symmetry only the solver sees.
    sizes = [_entries(c) for c in incumbent.program.chances if not c.rows.are_constant]
    nodes = math.ceil(_NODES_PER_ENTRY * max(sizes) / len(sizes))
    solve = partial(branch_and_cut, generator, nodes=nodes)
    first = incumbent.solve_safe_model(generator, formulate, _cutoff(incumbent), solve)
    if first.ending is not Ending.STOPPED or incumbent.clock.expired:
        return first
    cutoff, second = _cutoff(incumbent), _by_solver(incumbent, generator, approximation)
    if cutoff is None:
        return second if second.ending is not Ending.STOPPED or second.bound else first
    reached = math.inf if second.ending is Ending.INFEASIBLE else second.bound
    bound = max((b for b in (first.bound, reached) if b is not None), default=-math.inf)
    return replace(first, bound=min(bound, cutoff))


def _by_solver(
    incumbent: Incumbent, generator: RowGenerator, approximation: Approximation
) -> Solution:
    chances = incumbent.program.chances
    entries = sum(map(_entries, chances))
    is_continuous = not incumbent.program.host.integer.any()
    cheap_rounds = generator.is_warm and is_continuous
    near = None if incumbent.start is None else incumbent.start.x
    earlier, generator.settled = generator.settled if near is not None else {}, {}
    is_comparison = cheap_rounds and _only_compares(incumbent)
    is_grid = generator.model.states is not None
    if near is None and incumbent.best is not None and (is_comparison or is_grid):
        near = incumbent.best.x  # The rows that bind there soon lift the bound past the cutoff.
    # On Clarabel, the rows near a lead nearly always do, and take half the time of them all.
    trusts_leads = is_continuous and not (generator.is_warm or generator.solvers.named)
    has_policies = entries > _WHOLE_ENTRIES_COLD and any(r.screening for r in generator.sample_rows)
    if has_policies and near is None:
        # The ellipsoid's point is not offered yet, since it need not meet the approximation.
        near = ellipsoid_point(incumbent) if incumbent.best is None else incumbent.best.x
    attempts: list[list[Formulation]] = []

    def formulate() -> list[Formulation]:
        generator.clear()
        attempts.append(parts := [])
        for sample_rows in generator.sample_rows:
            chance = sample_rows.chance
            is_minor = chance.size == 1 and len(chances) > _FEW_CONSTRAINTS
            lead = None if is_minor else earlier.pop(sample_rows, near)
            whole = _is_small(chance, entries, approximation.is_joint, cheap_rounds)
            whole &= not is_comparison
            if trusts_leads and lead is not None and _entries(chance) > _WHOLE_ENTRIES / 2:
                whole &= not approximation.is_joint
            parts += approximation.formulate(sample_rows, whole=whole, lead=lead)
        return parts

    solution = incumbent.solve_safe_model(generator, formulate, _cutoff(incumbent))
    if has_policies and incumbent.best is None and incumbent.clock.expired:
        safe = near if incumbent.start is None else ellipsoid_point(incumbent)
        if safe is not None:
            incumbent.offer(safe)
    if len(attempts) == 1:  # After a repair, the solution is not that of the model.
        generator.keep(attempts[0], solution)
    return solution


def _only_compares(incumbent: Incumbent) -> bool:
    """Whether a small continuous model has a decision already, which it will seldom beat."""
    is_small = sum(map(_entries, incumbent.program.chances)) <= _WHOLE_ENTRIES_COLD
    return incumbent.best is not None and is_small and not incumbent.program.host.integer.any()


def _cutoff(incumbent: Incumbent) -> float | None:
    """The cost to beat. With integers, that is to within the gap."""
    if incumbent.best is None:
        return None
    return incumbent.cutoff if incumbent.program.host.integer.any() else incumbent.objective


def _suits_branching(chances: Sequence[Chance]) -> bool:
    """Whether tail cuts can hold every constraint, and some would be large without them."""
    return all(map(suits_cuts, chances)) and any(
        not c.rows.are_constant and _entries(c) > _WHOLE_ENTRIES_BRANCHING for c in chances
    )


def _is_small(chance: Chance, entries: float, is_joint: bool, cheap_rounds: bool) -> bool:
    """Whether to write every row at once, in a model with this many entries in all."""
    if _has_own_multipliers(chance):
        return not cheap_rounds and entries <= _WHOLE_ENTRIES
    if not is_joint and chance.size > 1:
        return chance.rows.are_constant and not cheap_rounds
    if chance.size == 1 and len(chance.rows.term_row) <= 2:
        return not cheap_rounds and entries <= _WHOLE_ENTRIES  # A few cuts are enough.
    return entries <= (_WHOLE_ENTRIES if cheap_rounds and chance.size > 1 else _WHOLE_ENTRIES_COLD)


def _begun(parts: list[WholeFormulation], whole: bool) -> list[Formulation]:
    if not whole:
        return list(parts)
    for part in parts:
        part.complete()
    return []


def _entries(chance: Chance) -> float:
    """About how many entries the sample rows have in all."""
    count = chance.samples.count * (chance.risk if chance.rows.are_constant else 1)
    if _has_own_multipliers(chance):
        count = chance.samples.count * chance.samples.dimension
    return count * (3 * chance.size + len(chance.rows.term_row))


def _has_own_multipliers(chance: Chance) -> bool:
    """Whether each pair of a sample and a row needs its own multipliers for the support."""
    return chance.ball.support is not None and not chance.ball.is_separable


def _has_large_cone(chance: Chance) -> bool:
    ball = chance.ball
    return ball.norm == 2 and ball.radius > 0 and chance.rows.term_counts.max() > 3
