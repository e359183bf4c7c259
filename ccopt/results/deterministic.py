"""The same model with each uncertain quantity at its mean: what a decision's cost is held to."""

from dataclasses import replace

import numpy as np

from ccopt.data.errors import CcoptError
from ccopt.data.samples import Samples
from ccopt.methods.outcome import Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.program.chance import Chance
from ccopt.program.host import with_rows
from ccopt.program.program import Program
from ccopt.reports.records import Baseline

DEFINITION = (
    "the same model with each uncertain quantity at its sample mean in every limit and cost"
)


def baseline_of(program: Program, settings: Settings, seconds: float | None) -> Baseline:
    """Only the program is solved, so the user's model keeps its values."""
    settings = replace(settings, time_limit=seconds, verbose=False)
    try:
        outcome = run(at_the_mean(program), settings)
    except CcoptError:
        return Baseline(DEFINITION, reason="its solver failed")
    if outcome.cancelled:
        raise KeyboardInterrupt
    found = None if outcome.decision is None else program.reported(outcome.decision.objective)
    bound = outcome.bound
    bound = program.reported(float(bound)) if bound is not None and np.isfinite(bound) else None
    limit = seconds if outcome.interrupted and outcome.status is Status.UNKNOWN else None
    return Baseline.ended(DEFINITION, outcome.status, found, bound, limit)


def at_the_mean(program: Program) -> Program:
    """Uncertain equalities are in the host already, and still hold for every outcome."""
    host = program.host
    for chance in program.chances:
        rows = chance.rows.widened(host.size).about(_mean(chance.samples))
        host = with_rows(host, rows.rhs_matrix, -rows.rhs_offset)
    return replace(program, host=host, chances=()).map_losses(_certain)


def _certain(loss: Chance) -> Chance:
    samples = Samples(_mean(loss.samples)[None], None, loss.samples.sources)
    return replace(loss.with_radius(0.0), samples=samples, units=None)


def _mean(samples: Samples) -> np.ndarray:
    mean = samples.masses @ samples.values
    # That of centred samples is only rounding, which a solver must not take for a coefficient.
    return np.where(np.abs(mean) > 1e-12 * samples.box[1], mean, 0.0)
