"""Ways to choose the radius. Each takes a program with radius="auto" and returns its decision."""

from collections.abc import Iterator

import numpy as np

from ccopt.calibration.options import Options
from ccopt.calibration.path import RadiusPath
from ccopt.methods.outcome import Settings
from ccopt.methods.run import run
from ccopt.postsolve.intervals import upper_bound
from ccopt.program.program import Decision, Program
from ccopt.results.solve import solve_program

# The grid that the baselines search, as multiples of the margin of the paper's fixed-event radius.
MARGINS = (0, 0.5, 0.8, 1.1, 1.4, 1.8, 2.3, 3, 4, 6)
TRAINING_SHARE = 0.7


def auto(program: Program) -> Decision | None:
    return solve_program(program, Settings())[1]


def cvar_at_zero(program: Program) -> Decision | None:
    return _solve(program, 0, "cvar")


def root_n(program: Program) -> Decision | None:
    """The samples' standard deviation over √n."""
    values = program.chances[0].samples.values
    return _solve(program, float(np.sqrt(values.var(axis=0).mean() / len(values))))


def cross_validation(program: Program) -> Decision | None:
    """The least radius whose mean risk over five held-out folds is within the target."""
    path = RadiusPath(program, Settings(), Options())
    for radius in _grid(path):
        evidence = path.trial(np.array([radius])).evidence
        if evidence and evidence[0].overall.risk <= program.chances[0].risk:
            return _solve(program, radius)
    return None


def hold_out(program: Program) -> Decision | None:
    """Fit on 70%, at the least radius whose confidence bound on the rest is within the target."""
    chance = program.chances[0]
    cut = int(TRAINING_SHARE * chance.samples.count)
    seen, unseen = chance.samples.take(slice(cut)), chance.samples.take(slice(cut, None))
    training = program.map_chances(lambda c: c.with_samples(seen))
    for radius in _grid(RadiusPath(training, Settings(), Options())):
        if (decision := _solve(training, radius)) is None:
            break
        rate = np.mean(chance.event(decision.x).signed_distances(unseen, chance.ball) < 0)
        if upper_bound(rate, unseen.count, chance.ball.confidence) <= chance.risk:
            return decision
    return None


def _grid(path: RadiusPath) -> Iterator[float]:
    return (float(path.first[0] * margin ** path.powers[0]) for margin in MARGINS)


def _solve(program: Program, radius: float, method: str = "refine") -> Decision | None:
    return run(program.map_chances(lambda c: c.with_radius(radius)), Settings(method)).decision
