"""A method's whole formulation, for users who solve it themselves."""

import math
from dataclasses import replace

import numpy as np

from ccopt.data.errors import InputError, ModelError
from ccopt.formulations.big_m import constant_big_ms, require_exact
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.convex import bonferroni, cvar
from ccopt.methods.exact.big_m_bounds import BigMBounds
from ccopt.methods.outcome import Settings
from ccopt.methods.presolve import presolve
from ccopt.program.host import Cones, Host
from ccopt.program.program import Program
from ccopt.program.scaling import unscaled
from ccopt.solvers.clock import Clock
from ccopt.solvers.working_model import WorkingModel


def reformulation(program: Program, method: str) -> Host:
    """The rows and cones that replace the chance constraints, over the old columns and new ones.

    The host is read only for big-Ms, so any relaxation of it will do.
    """
    if method not in ("cvar", "bonferroni", "exact"):
        raise InputError(
            f'reformulate takes method "cvar", "bonferroni" or "exact", not {method!r}. '
            '"refine" is a search, not a model: use `solve` for it.'
        )
    if automatic := [chance.name for chance in program.chances if chance.ball.is_auto]:
        raise InputError(
            f'reformulate needs a numeric radius, but that of {automatic[0]} is "auto". Give it '
            "`ball=ccopt.Wasserstein(radius=...)`. To find one, reformulate at radius 0, solve, "
            "and give `constraint.event()` to `ccopt.recommend_radius` with other samples."
        )
    presolved = presolve(program)
    scaled, host = presolved.program, presolved.program.host
    # Presolve moves the chance rows without uncertainty to the end of the host.
    moved = slice(len(program.host.row_lower), None)
    model = WorkingModel(
        replace(
            host.without_cost(),
            matrix=host.matrix[moved],
            row_lower=host.row_lower[moved],
            row_upper=host.row_upper[moved],
            cones=None,
        )
    )
    for place, chance in enumerate(scaled.chances):
        sample_rows = SampleRows(chance, model)
        if method == "exact":
            _exact(scaled, place, sample_rows)
        else:
            (cvar if method == "cvar" else bonferroni)(sample_rows, whole=True)
    whole = _without_fixed_columns(model.snapshot(conic=True), host.size)
    return unscaled(whole, presolved.scaling.columns)


def _without_fixed_columns(host: Host, first: int) -> Host:
    """The rows and cones, with each fixed column from `first` on replaced by its value."""
    fixed = (host.lower == host.upper) & (np.arange(host.size) >= first)
    values, kept, cones = np.where(fixed, host.lower, 0.0), np.flatnonzero(~fixed), host.cones
    shift = host.matrix @ values
    return Host(
        host.cost[kept],
        host.lower[kept],
        host.upper[kept],
        host.integer[kept],
        matrix=host.matrix[:, kept],
        row_lower=host.row_lower - shift,
        row_upper=host.row_upper - shift,
        cones=cones
        and Cones(cones.matrix[:, kept], cones.offset + cones.matrix @ values, cones.sizes),
    )


def _exact(program: Program, place: int, sample_rows: SampleRows) -> None:
    chance = sample_rows.chance
    thresholds = Thresholds(chance, chance.risk)
    ClosedForm(sample_rows, thresholds).complete()
    if thresholds.is_exact:
        return
    if not chance.has_exact_form:
        raise ModelError(
            f"No exact mixed-integer form is known for {chance.name!r}: at a positive radius that "
            "takes p=inf, or p=1 with one row or with constant coefficients. "
            'Reformulate with method="cvar". For a model that `solve` takes, solve(method="exact") '
            "gives a decision and a bound."
        )
    if chance.has_constant_rows:
        require_exact(sample_rows, constant_big_ms(chance))
    else:
        bounds = BigMBounds(program, Settings(), Clock(None), math.inf)
        require_exact(sample_rows, bounds.big_ms(place, np.arange(chance.size)))
