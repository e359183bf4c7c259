"""Replaces a problem's chance constraints and cost terms by plain CVXPY constraints."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from scipy.sparse import csr_array

from ccopt.cvxpy.emit import Emission
from ccopt.cvxpy.host import flattened, host_compiler
from ccopt.cvxpy.lowering import Parts, column_names
from ccopt.cvxpy.parameters import Snapshot, as_dpp, parameters_of
from ccopt.cvxpy.uncertain import Uncertain
from ccopt.data.samples import Samples
from ccopt.frontend.errors import stale_error
from ccopt.frontend.samples import check_unused_columns
from ccopt.methods.reformulation import reformulation, writable_method
from ccopt.program import csr
from ccopt.program.affine import totals
from ccopt.program.program import Program


def reformulate(model: cp.Problem, *, method: str) -> cp.Problem:
    """A new, plain problem over the same variables, for any CVXPY solver.

    Only the uncertain parts are lowered, so the rest may use any cone. Except under "exact",
    parameters that enter only their limits stay parameters. Their other ones, the samples, the
    risks and the radii are read now: the new problem refuses to solve once they have changed.

    Args:
        model: A problem whose chance constraints have numeric radii.
        method: "cvar", "bonferroni" or "exact".
    """
    chosen, parts = writable_method(method), Parts(model)
    reader, (objective, ordinary) = parts.reader, parts.host()
    owners: list[Any] = [*parts.chances, *parts.terms]
    built_in = [*reader.built_in.leaves, *(p for c in owners for p in c.heading_parameters())]
    marked = [cp.Variable(v.shape) if _is_semidefinite(v) else v for v in reader.variables]
    bounding, shifts = [], reader.shifts
    if chosen.uses_host:  # Big-Ms come from the limits and from the linear constraints.
        bounding, shifts = list(filter(_is_linear, ordinary)), []
        built_in = [p for row in (*owners, *bounding) for p in row.parameters()]
        bounded = [*reader.variables, *(v for row in bounding for v in row.variables())]
        built_in += [*bounded, *(p for v in bounded for p in parameters_of(v.bounds or ()))]
    elif shifts:  # Each gets columns of its own, whose present values only give them a size.
        reader.assemble()  # Refuses values that are not finite.
        sizes = [np.where(np.isfinite(value), value, 0.0) for value in reader.shift_values()]
        marked += [cp.Variable(size.shape, bounds=[size, size]) for size in sizes]
    compiled = host_compiler(cp.Minimize(0), bounding, marked)()
    rows, measures = (reader.assemble_with_shifts if shifts else reader.assemble)(compiled.entries)
    check_unused_columns(rows)
    leaves = [*reader.variables, *map(as_dpp, shifts)]
    program = Program(compiled.host, rows, False, column_names(compiled, leaves), measures)
    if leaves:
        given = _columns_from(compiled.entries), flattened(leaves)
    else:
        given = csr.empty(program.host.size, 1), np.zeros(1)
    constraints = [*ordinary, *Emission(reformulation(program, chosen), given).constraints]
    built_in += [p for matching in parts.matchings for p in matching.built_in.leaves]
    if built_in:
        constraints.append(cp.CallbackParam(partial(_unchanged, Snapshot(built_in))) <= 1)
    plain = _Plain(objective, constraints)
    read = [*(owner.uncertains() for owner in owners), *(m.uncertains for m in parts.matchings)]
    plain.read = [(xi, xi.samples) for uncertains in read for xi in uncertains]
    return plain


class _Plain(cp.Problem):  # type: ignore[misc]
    """Refuses to solve on samples that have been replaced. A pickle or copy is an ordinary one."""

    read: Sequence[tuple[Uncertain, Samples]] = ()

    def get_problem_data(self, *args: Any, **options: Any) -> Any:
        for uncertain, samples in self.read:
            if uncertain.samples is not samples:
                raise stale_error(f"The Uncertain {uncertain.name()}")
        return super().get_problem_data(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return cp.Problem, (self.objective, self.constraints)


def _unchanged(built_in: Snapshot) -> float:
    """Gives 0 while parameters and bounds are as they were read, and raises after that."""
    if (leaf := built_in.changed()) is not None:
        kind = "A bound of" if isinstance(leaf, cp.Variable) else "The Parameter"
        raise stale_error(f"{kind} {leaf.name()}")
    return 0.0


def _is_linear(constraint: Any) -> bool:
    return (
        isinstance(constraint, Equality | Inequality | NonNeg | NonPos | Zero)
        and constraint.expr.is_affine()
        and all(parameter.value is not None for parameter in constraint.parameters())
        and not any(_is_semidefinite(variable) for variable in constraint.variables())
    )


def _is_semidefinite(variable: Any) -> bool:
    return bool(variable.attributes["PSD"] or variable.attributes["NSD"])


def _columns_from(entries: csr_array) -> csr_array:
    """A left inverse of `entries`, each of whose rows holds at most one column."""
    count, width = entries.shape
    rows = np.arange(count).repeat(csr.lengths(entries))
    squares = totals(entries.indices, entries.data**2, width)[entries.indices]
    return csr.of_entries(entries.data / squares, entries.indices, rows, (width, count))
