"""The frontier around a calibration, by the same test that chose its radii."""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ccopt.calibration.calibrate import Calibration
from ccopt.calibration.density import leading_term, sampling_margin
from ccopt.calibration.folds import powers_of, targets_of
from ccopt.calibration.frontier import MARGINS, Frontier, frontier_around
from ccopt.calibration.options import Options
from ccopt.calibration.order_statistic import OrderStatistics, least_radius
from ccopt.data.errors import CcoptWarning
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.reports.records import Basis, FrontierPoint

Points = Sequence[FrontierPoint]  # One for each calibrated constraint.


def frontier_of(calibration: Calibration, settings: Settings, options: Options) -> Frontier:
    program, trials = calibration.program, list[Points](calibration.trials)
    if calibration.basis is Basis.ORDER_STATISTIC and calibration.centre:
        trials += _by_order(calibration, settings)
    elif calibration.basis is not Basis.HOLDOUT:
        return frontier_around(calibration, settings, options)
    trials.sort(key=lambda points: points[0].radius)
    return {j: tuple(points[c] for points in trials) for c, j in enumerate(targets_of(program))}


def _by_order(calibration: Calibration, settings: Settings) -> Iterator[Points]:
    """One solve for each radius, since an order statistic holds however the decision was found."""
    program, began, workspace = calibration.program, time.perf_counter(), Workspace()
    ordered = OrderStatistics.of(program)
    chances = [program.chances[j] for j in targets_of(program)]
    assert ordered is not None
    usual = np.array(
        [leading_term(c).radius_for(sampling_margin(c, c.samples.count)) for c in chances]
    )
    radii, powers = np.array([point.radius for point in calibration.centre]), powers_of(chances)
    margins = np.array(MARGINS)[:, None] ** powers
    ladder = list(radii * margins)
    if (radii <= np.maximum(usual * margins[-1], [2 * least_radius(c) for c in chances])).all():
        # Multiples of a negligible radius would all show the same decision, but 0 may not.
        ladder = [own for own in usual * margins if (own > radii).all()]
        ladder += [0 * radii] * bool(radii.any())
    for done, own in enumerate(ladder):
        left = replace(settings.left_since(began), thorough=False, verbose=False, is_trial=True)
        tested = ordered.at(own, left, workspace)
        if tested.outcome.cancelled:
            raise KeyboardInterrupt
        if tested.outcome.interrupted:
            message = f"The time limit ended the frontier {len(ladder) - done} radii early."
            warnings.warn(message, CcoptWarning, stacklevel=2)
            return
        yield tested.points(program.maximize)
