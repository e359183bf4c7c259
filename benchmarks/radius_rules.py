"""Ways to choose the radius. Each takes a program with radius="auto" and returns its decision."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ccopt.calibration.calibrate import calibrate
from ccopt.calibration.options import Options
from ccopt.calibration.path import RadiusPath
from ccopt.calibration.predict import first_radius
from ccopt.calibration.radii import exponent
from ccopt.methods.registry import METHODS, REFINE
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.postsolve.intervals import upper_bound
from ccopt.program.program import Program

# The grid that the baselines search, as multiples of the margin of the paper's fixed-event radius.
MARGINS = np.append(0, np.geomspace(0.4, 16, 15))
TRAINING_SHARE = 0.7


def auto(method: str, program: Program, _: np.ndarray) -> np.ndarray | None:
    decision = calibrate(program, Settings(METHODS[method]), Options())[2].decision
    return None if decision is None else decision.x


def cvar_at_zero(program: Program, _: np.ndarray) -> np.ndarray | None:
    return _solve(program, 0, "cvar")


def root_n(program: Program, _: np.ndarray) -> np.ndarray | None:
    """The samples' standard deviation over √n."""
    values = program.chances[0].samples.values
    return _solve(program, float(np.sqrt(values.var(axis=0).mean() / len(values))))


def cross_validation(program: Program, _: np.ndarray) -> np.ndarray | None:
    """The least radius whose mean risk over five held-out folds is within the target."""
    path = RadiusPath(program, Settings(REFINE), Options())

    def large_enough(radius: float) -> bool:
        evidence = path.trial(np.array([radius])).evidence
        return not evidence or evidence[0].overall.risk <= program.chances[0].risk

    return _solve(program, _least(program, large_enough))


def hold_out(program: Program, _: np.ndarray) -> np.ndarray | None:
    """Fit on 70%, at the least radius whose confidence bound on the rest is within the target."""
    chance = program.chances[0]
    cut = int(TRAINING_SHARE * chance.samples.count)
    seen, unseen = chance.samples.take(slice(cut)), chance.samples.take(slice(cut, None))
    fit = cache(partial(_solve, program.map_chances(lambda c: c.with_samples(seen))))

    def large_enough(radius: float) -> bool:
        if (x := fit(radius)) is None:
            return True
        rate = np.mean(chance.event(x).signed_distances(unseen, chance.asked) < 0)
        return upper_bound(rate, unseen.count, chance.asked.confidence) <= chance.risk

    return fit(_least(program, large_enough))


def _least(program: Program, large_enough: Callable[[float], bool]) -> float:
    """The least such radius on the grid, by bisection; or else the largest."""
    chance = program.chances[0]
    grid = first_radius(chance, chance.asked.confidence) * MARGINS ** (2 * exponent(chance))
    return float(grid[bisect_left(grid, True, hi=len(grid) - 1, key=large_enough)])


def _solve(program: Program, radius: float, method: str = "refine") -> np.ndarray | None:
    numeric = program.map_chances(lambda chance: chance.with_radius(radius))
    decision = run(numeric, Settings(METHODS[method])).decision
    return None if decision is None else decision.x
