"""Valid cuts for a constraint with two constant rows, such as a two-sided reserve.

Its feasible (b₁, b₂) lie above a decreasing curve. `least_shift` gives the curve's exact point on
any diagonal, and between two points the curve stays above and to the right of their lower corner.
The lower convex hull of those corners is a relaxation. Points are added where it is loosest.
"""

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.geometry.shortfall import least_shift
from ccopt.program.chance import Chance

_FIRST_POINTS, _MOST_POINTS = 7, 60  # Each costs a pass over the samples, and tightens the hull.


def two_row_cuts(chance: Chance, least: Floats) -> Floats:
    """Rows (c₁, c₂, γ) with `c₁ b₁ + c₂ b₂ >= γ`. `least` are the rows' own thresholds."""
    norms = chance.ball.norms(chance.rows.fixed)
    if not norms.all():
        return np.zeros((0, 3))
    lhs, least = chance.rows.fixed @ chance.samples.values.T / norms[:, None], least / norms

    def point(skew: float) -> Floats:
        limits = np.array([skew, -skew])
        return limits + least_shift(chance.ball, chance.rows.fixed, limits * norms, chance.risk)

    highest = np.maximum(lhs.max(axis=1), least) + chance.ball.radius / chance.risk
    skews = np.linspace(least[0] - highest[1], highest[0] - least[1], _FIRST_POINTS) / 2
    points = {skew: point(skew) for skew in skews}
    while True:
        skews = np.array(sorted(points))
        curve = np.array([points[skew] for skew in skews])
        corners = np.column_stack([np.r_[least[0], curve[:, 0]], np.r_[curve[:, 1], least[1]]])
        hull = _lower_hull(corners)
        # Corner j lies between points j - 1 and j. Those far from the curve get a point between.
        inner = hull[(hull > 0) & (hull < len(skews))]
        errors = np.abs(curve[inner] - curve[inner - 1]).min(axis=1, initial=np.inf)
        loose = inner[errors > max(errors.max(initial=0) / 3, 1e-9 * chance.unit)]
        if not len(loose) or len(points) >= _MOST_POINTS:
            break
        points |= {skew: point(skew) for skew in (skews[loose] + skews[loose - 1]) / 2}
    return hull_cuts(corners, chance.unit) / np.append(norms, 1.0)


def hull_cuts(corners: Floats, unit: float) -> Floats:
    """The sloping edges (c₁, c₂, γ) of the lower hull of points that run from left to right."""
    edges = np.diff(corners[_lower_hull(corners)], axis=0)
    normals = np.column_stack([-edges[:, 1], edges[:, 0]])
    normals = normals[(normals > 1e-9 * unit).all(axis=1)]
    normals /= normals.sum(axis=1, keepdims=True)
    return np.column_stack([normals, (normals @ corners.T).min(axis=1)])


def _lower_hull(corners: Floats) -> Ints:
    """The vertices of the lower convex hull of points that run from left to right."""
    hull: list[int] = []
    places = corners.tolist()
    for index, (x, y) in enumerate(places):
        while len(hull) > 1:
            (x0, y0), (x1, y1) = places[hull[-2]], places[hull[-1]]
            if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                break
            hull.pop()
        hull.append(index)
    return np.array(hull)
