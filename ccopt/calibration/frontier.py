"""Cost against held-out risk, over radii."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ccopt.calibration.budget import OutOfTime
from ccopt.calibration.calibrate import Calibration
from ccopt.calibration.density import leading_term, sampling_margin
from ccopt.calibration.folds import FOLDS
from ccopt.calibration.options import Options
from ccopt.calibration.order_statistic import OrderStatistics, least_radius
from ccopt.calibration.path import RadiusPath
from ccopt.calibration.radii import auto_positions, powers_of
from ccopt.data.arrays import Floats, as_floats
from ccopt.data.errors import CcoptWarning, InputError, SampleError
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.program.program import Program
from ccopt.reports.records import Basis, FrontierPoint

if TYPE_CHECKING:
    import pandas as pd

Frontier = dict[int, tuple[FrontierPoint, ...]]  # By the constraint's position in the program.
Points = Sequence[FrontierPoint]  # One for each calibrated constraint.

MARGINS = (3, 2, 1.4, 0.7, 0.4, 0.15)  # Multiples of the margin that the recommended radius buys.
NEAR = 1.18  # A trial within this factor of a margin is reused. Under half a step of MARGINS.


def frontier_at(program: Program, settings: Settings, options: Options, radii: Any) -> Frontier:
    """The frontier at radii of the user's choice, each given to every calibrated constraint."""
    chosen = np.unique(as_floats(radii, "radii"))
    if not (len(chosen) and np.all(np.isfinite(chosen) & (chosen >= 0))):
        raise InputError("radii must hold at least one number, all finite and at least 0.")
    if not auto_positions(program):
        raise InputError("The model has no chance constraint with a risk above 0, so no frontier.")
    path = RadiusPath(program, settings, options)
    for chance in path.chances:
        if np.count_nonzero(chance.samples.masses) < FOLDS:
            raise SampleError(f"{chance.name}: a frontier needs at least {FOLDS} samples.")
    return _trace(path, [np.full(len(path.chances), radius) for radius in chosen[::-1]], [])


def frontier_of(calibration: Calibration, settings: Settings, options: Options) -> Frontier:
    """The frontier around a calibration, by the same test that chose its radii."""
    program, trials = calibration.program, list[Points](calibration.trials)
    if calibration.basis is Basis.ORDER_STATISTIC and calibration.centre:
        trials += _by_order_statistic(calibration, settings)
    elif calibration.basis is not Basis.HOLDOUT:
        return _by_folds(calibration, settings, options)
    trials.sort(key=lambda points: points[0].radius)
    return {j: tuple(points[c] for points in trials) for c, j in enumerate(auto_positions(program))}


def _by_order_statistic(calibration: Calibration, settings: Settings) -> Iterator[Points]:
    """One solve for each radius, since an order statistic holds however the decision was found."""
    program, began, workspace = calibration.program, time.perf_counter(), Workspace()
    ordered = OrderStatistics.of(program)
    chances = [program.chances[j] for j in auto_positions(program)]
    assert ordered is not None
    usual = np.array(
        [leading_term(c).radius_for(sampling_margin(c, c.samples.count)) for c in chances]
    )
    radii, powers = np.array([point.radius for point in calibration.centre]), powers_of(chances)
    margins = np.array(MARGINS)[:, None] ** powers
    grid = list(radii * margins)
    if (radii <= np.maximum(usual * margins[-1], [2 * least_radius(c) for c in chances])).all():
        # Multiples of a negligible radius would all show the same decision, but 0 may not.
        grid = [own for own in usual * margins if (own > radii).all()]
        grid += [0 * radii] * bool(radii.any())
    for done, own in enumerate(grid):
        left = replace(settings.left_since(began), thorough=False, verbose=False, is_trial=True)
        tested = ordered.at(own, left, workspace)
        if tested.outcome.cancelled:
            raise KeyboardInterrupt
        if tested.outcome.interrupted:
            _warn_of_missing(len(grid) - done)
            return
        yield tested.points(program)


def _by_folds(calibration: Calibration, settings: Settings, options: Options) -> Frontier:
    """The cross-validated frontier on both sides of the calibrated radii.

    Trials that calibration made near a wanted radius are reused, and each fold is warm-started.
    """
    path = RadiusPath(calibration.program, settings, options, calibration.starts)
    known = [calibration.centre] if calibration.centre else []
    radii = _radii(calibration.centre) if known else path.first
    # Multiples of a negligible radius would all show the same decision.
    radii = np.where(radii < path.first * min(MARGINS) ** path.powers, path.first, radii)
    grid = []
    for margin in MARGINS:
        low, own, high = (radii * (margin * near) ** path.powers for near in (1 / NEAR, 1, NEAR))
        tried = (t for t in calibration.trials if ((low < _radii(t)) & (_radii(t) < high)).all())
        if (points := next(tried, None)) is None:
            grid.append(own)
        elif points not in known:
            known.append(points)
    frontier = _trace(path, grid, list(known))
    if calibration.is_pooled:
        for (j, points), centre, power in zip(
            frontier.items(), calibration.centre, path.powers, strict=True
        ):
            frontier[j] = tuple(
                _interpolated(p, points, power) if p is centre else p for p in points
            )
    return frontier


def _interpolated(
    point: FrontierPoint, points: Sequence[FrontierPoint], power: float
) -> FrontierPoint:
    """A point that was not solved, with its objective interpolated over the margin."""
    solved = [(p.radius ** (1 / power), p.objective) for p in points if p.objective is not None]
    if not solved:
        return point
    objective = np.interp(point.radius ** (1 / power), *np.array(solved).T)
    return replace(point, objective=float(objective))


def _radii(points: Points) -> Floats:
    return np.array([point.radius for point in points])


def frontier_table(program: Program, frontier: Frontier) -> pd.DataFrame:
    import pandas as pd

    rows = [
        (
            program.chances[j].name,
            point.radius,
            np.nan if point.objective is None else point.objective,
            *((held.risk, held.lower, held.upper) if (held := point.held_out) else [np.nan] * 3),
            point.safe,
        )
        for j, points in frontier.items()
        for point in points
    ]
    columns = ["constraint", "radius", "objective", "held_out_risk", "lower", "upper", "safe"]
    return pd.DataFrame(rows, columns=columns)


def _trace(path: RadiusPath, grid: list[Floats], known: list[Points]) -> Frontier:
    points = list(known)
    try:
        for radii in grid:
            points.append(path.points(path.trial(radii)))
    except OutOfTime:
        _warn_of_missing(len(grid) + len(known) - len(points))
    finally:
        path.budget.close()
    return {
        j: tuple(sorted((trial[c] for trial in points), key=lambda point: point.radius))
        for c, j in enumerate(auto_positions(path.program))
    }


def _warn_of_missing(count: int) -> None:
    message = f"The time limit ended the frontier {count} radii early."
    warnings.warn(message, CcoptWarning, stacklevel=3)
