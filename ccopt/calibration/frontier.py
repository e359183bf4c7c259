"""Cost against held-out risk, over radii."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ccopt.calibration.budget import Stopped
from ccopt.calibration.calibrate import Calibration
from ccopt.calibration.folds import FOLDS, targets_of
from ccopt.calibration.options import Options
from ccopt.calibration.path import RadiusPath
from ccopt.data.arrays import Floats, as_floats
from ccopt.data.errors import CcoptWarning, InputError, SampleError
from ccopt.methods.settings import Settings
from ccopt.program.program import Program
from ccopt.reports.records import FrontierPoint

if TYPE_CHECKING:
    import pandas as pd

Frontier = dict[int, tuple[FrontierPoint, ...]]  # By the constraint's position in the program.

MARGINS = (3, 2, 1.4, 0.7, 0.4, 0.15)  # Multiples of the margin that the recommended radius buys.
NEAR = 1.18  # As a factor on a margin: less than half of any step between those.


def frontier_at(program: Program, settings: Settings, options: Options, radii: Any) -> Frontier:
    """The frontier at radii of the user's choice, each given to every calibrated constraint."""
    chosen = np.unique(as_floats(radii, "radii"))
    if not (len(chosen) and np.all(np.isfinite(chosen) & (chosen >= 0))):
        raise InputError("radii must hold at least one number, all finite and at least 0.")
    if not targets_of(program):
        raise InputError("The model has no chance constraint with a risk above 0, so no frontier.")
    path = RadiusPath(program, settings, options)
    for chance in path.chances:
        if np.count_nonzero(chance.samples.masses) < FOLDS:
            raise SampleError(f"{chance.name}: a frontier needs at least {FOLDS} samples.")
    return _trace(path, [np.full(len(path.chances), radius) for radius in chosen[::-1]], [])


def frontier_around(calibration: Calibration, settings: Settings, options: Options) -> Frontier:
    """The frontier on both sides of a trial that calibration has made, if it has made one.

    Its other trials stand for the radii near them, and each fold goes on from its own decision.
    """
    path = RadiusPath(calibration.program, settings, options, calibration.starts)
    known = [calibration.centre] if calibration.centre else []
    radii = _radii(calibration.centre) if known else path.first
    # Multiples of a negligible radius would all show the same decision.
    radii = np.where(radii < path.first * min(MARGINS) ** path.powers, path.first, radii)
    ladder = []
    for margin in MARGINS:
        low, own, high = (radii * (margin * near) ** path.powers for near in (1 / NEAR, 1, NEAR))
        tried = (t for t in calibration.trials if ((low < _radii(t)) & (_radii(t) < high)).all())
        if (points := next(tried, None)) is None:
            ladder.append(own)
        elif points not in known:
            known.append(points)
    frontier = _trace(path, ladder, list(known))
    if calibration.is_pooled:
        for (j, points), centre, power in zip(
            frontier.items(), calibration.centre, path.powers, strict=True
        ):
            frontier[j] = tuple(_priced(p, points, power) if p is centre else p for p in points)
    return frontier


def _priced(point: FrontierPoint, points: Sequence[FrontierPoint], power: float) -> FrontierPoint:
    """A point that was not solved, with the objective between its neighbours' by its margin."""
    solved = [(p.radius ** (1 / power), p.objective) for p in points if p.objective is not None]
    if not solved:
        return point
    objective = np.interp(point.radius ** (1 / power), *np.array(solved).T)
    return replace(point, objective=float(objective))


def _radii(points: Sequence[FrontierPoint]) -> Floats:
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


def _trace(
    path: RadiusPath, ladder: list[Floats], known: list[Sequence[FrontierPoint]]
) -> Frontier:
    points = list(known)
    try:
        for radii in ladder:
            points.append(path.points(path.trial(radii)))
    except Stopped:
        missing = len(ladder) + len(known) - len(points)
        message = f"The time limit ended the frontier {missing} radii early."
        warnings.warn(message, CcoptWarning, stacklevel=2)
    finally:
        path.budget.close()
    return {
        j: tuple(sorted((trial[c] for trial in points), key=lambda point: point.radius))
        for c, j in enumerate(targets_of(path.program))
    }
