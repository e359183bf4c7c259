"""The stages of the methods "refine" and "exact": local search, and then bounds."""

from contextlib import suppress

from ccopt.data.errors import SolverError
from ccopt.methods.enumeration import Effort, enumerate_integers
from ccopt.methods.exact.level_search import LevelSearch
from ccopt.methods.exact.tail_search import BOUNDING_NODES, ExactSearch
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.search import Refinement

_FEW_SAMPLES = 100  # Up to this many, the exact search is a quick enough last resort.


def solve_refine(incumbent: Incumbent) -> None:
    """Local search. If thorough, the exact search takes over a small model that defeats it."""
    refinement = Refinement(incumbent)
    refinement.run()
    if not incumbent.settings.is_trial and incumbent.start is None:
        LevelSearch(refinement).begin()
    small = sum(chance.samples.count for chance in incumbent.program.chances) <= _FEW_SAMPLES
    if incumbent.best is None and not incumbent.is_over and incumbent.settings.thorough and small:
        with suppress(SolverError):  # A named solver need not take integers.
            ExactSearch(refinement, nodes=BOUNDING_NODES).run(explored=True)


def solve_exact(incumbent: Incumbent) -> None:
    """Local search, and then each kind of branching in turn, until the gap closes."""
    refinement = Refinement(incumbent)
    refinement.run(explore=False)
    searched = incumbent.best
    enumerate_integers(incumbent, Effort.thorough(incumbent.program))
    if incumbent.best is not None and incumbent.best is not searched:
        refinement.round(incumbent.best.x)  # For its duals.
    explored, levels = False, LevelSearch(refinement)
    levels.begin()
    if levels.can_branch:
        if explored := incumbent.best is not None:
            refinement.improve(incumbent.best.x, explore=True)
        levels.run()
    if not incumbent.is_over and not refinement.is_closed_form:
        ExactSearch(refinement).run(explored=explored)
