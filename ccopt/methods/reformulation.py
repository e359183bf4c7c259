"""A method's whole formulation, for users who solve it themselves."""

from dataclasses import replace

import numpy as np

from ccopt.data.errors import InputError
from ccopt.formulations.measures import MeasureRows
from ccopt.formulations.sample_rows import SampleRows
from ccopt.methods.method import Method
from ccopt.methods.presolve import presolve
from ccopt.methods.registry import METHODS
from ccopt.methods.splitting import split
from ccopt.program.cones import Cones
from ccopt.program.host import Host
from ccopt.program.moments import with_moments, without_moments
from ccopt.program.program import Program
from ccopt.program.robust import with_whole_supports
from ccopt.program.scaling import unscaled
from ccopt.solvers.working_model import WorkingModel


def writable_method(name: str) -> Method:
    if (method := METHODS.get(str(name))) is None or method.write is None:
        raise InputError(
            f'reformulate takes method "cvar", "bonferroni" or "exact", not {name!r}. '
            '"refine" and "smooth" are searches, not models: use `solve` for them.'
        )
    return method


def reformulation(program: Program, method: Method) -> Host:
    """The rows and cones that replace the chance constraints, over the old columns and new ones.

    The host is read only for big-Ms, so any relaxation of it will do.
    """
    assert method.write is not None
    program = with_whole_supports(program)
    if automatic := [chance.name for chance in program.chances if chance.asked.is_auto]:
        raise InputError(
            f'reformulate needs a numeric radius, but that of {automatic[0]} is "auto" or a '
            "tracker. Give it `ball=ccopt.Wasserstein(radius=...)`. To find one, reformulate at "
            "radius 0, solve, and give `constraint.event()` to `ccopt.recommend_radius` with other "
            "samples."
        )
    presolved = presolve(
        replace(split(program, method), measures=without_moments(program.measures)), method
    )
    scaled, host = presolved.program, presolved.program.host
    # The chance rows with a closed form, or without uncertainty, are now at the end of the host.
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
        method.write(scaled, place, SampleRows(chance, model))
    for measure in scaled.measures:
        MeasureRows(measure, model, whole=True)
    whole = _without_fixed_columns(model.snapshot(conic=True), host.size)
    return with_moments(unscaled(whole, presolved.scaling.columns), program.measures).host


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
