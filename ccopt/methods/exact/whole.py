"""The exact constraint as one mixed-integer model, for `reformulate`, where there is one."""

import math

import numpy as np

from ccopt.data.errors import ModelError
from ccopt.formulations.big_m import constant_big_ms, has_exact_form, require_exact
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.exact.big_m_bounds import BigMBounds
from ccopt.program.program import Program
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clock import Clock


def write_exact(program: Program, place: int, sample_rows: SampleRows) -> None:
    chance = sample_rows.chance
    thresholds = Thresholds(chance, chance.risk)
    ClosedForm(sample_rows, thresholds).complete()
    if thresholds.is_exact:
        return
    if not has_exact_form(chance):
        raise ModelError(
            f"No exact mixed-integer form is known for {chance.name!r}: at a positive radius that "
            "takes p=inf, or p=1 with one row or with constant coefficients. On a support, p=1 "
            'takes constant rows on one coordinate each. Reformulate with method="cvar". For a '
            'model that `solve` takes, solve(method="exact") gives a decision and a bound.'
        )
    if chance.rows.are_constant:
        require_exact(sample_rows, constant_big_ms(chance))
    else:
        bounds = BigMBounds(program, Solvers(), Clock(None), math.inf)
        require_exact(sample_rows, bounds.big_ms(place, np.arange(chance.size)))
