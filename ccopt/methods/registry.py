"""The methods by name. Nothing else compares a method's name."""

from functools import partial

from ccopt.data.errors import InputError
from ccopt.methods.convex import BONFERRONI, CVAR, solve_convex
from ccopt.methods.exact.search import solve_exact, solve_refine
from ccopt.methods.exact.whole import write_exact
from ccopt.methods.method import Method
from ccopt.methods.smooth.search import OWN_RADIUS, solve_smooth

REFINE = Method("refine", solve_refine)
EXACT = Method("exact", solve_exact, write_exact, is_open_ended=True, uses_host=True)
METHODS = {
    method.name: method
    for method in (
        Method("cvar", partial(solve_convex, CVAR), CVAR.write, CVAR.cvar_risk),
        Method(
            "bonferroni", partial(solve_convex, BONFERRONI), BONFERRONI.write, BONFERRONI.cvar_risk
        ),
        REFINE,
        Method("smooth", solve_smooth, radius_note=OWN_RADIUS),
        EXACT,
    )
}


def method_named(name: str) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"method is {name!r}, but must be one of {tuple(METHODS)}.")
    return METHODS[name]
