"""Reads a Pyomo model for a solve, and writes the decision back into it."""

from collections.abc import Hashable
from typing import Any

from pyomo.core import Constraint, Suffix, Var
from pyomo.core.staleflag import StaleFlagManager

from ccopt.data.arrays import Floats
from ccopt.frontend.records import Record
from ccopt.frontend.solving import FrontEnd
from ccopt.methods.outcome import Status
from ccopt.program.program import Decision, Duals
from ccopt.pyomo.components import check_model
from ccopt.pyomo.constraint import ChanceConstraint
from ccopt.pyomo.evaluation import PyomoModel
from ccopt.pyomo.lowering import Link, lower
from ccopt.pyomo.named import NamedSolver
from ccopt.pyomo.uncertain import Uncertain
from ccopt.results.result import Result


class Pyomo(FrontEnd):
    named_solver = NamedSolver

    def __init__(self, model: Any, record: Record) -> None:
        self.model, self._lowered = model, lower(model)
        self.program = self._lowered.program
        self.written = PyomoModel(model, self._lowered)

    @staticmethod
    def marks(model: Any) -> list[Hashable]:
        """One for each chance constraint, active or not, or else for each `Uncertain`.

        A block is not the model around it, and a reformulation not the model that it shares with.
        """
        block = None if check_model(model).parent_block() is None else model.name
        constraints = model.component_objects(Constraint)
        marked = [c for c in constraints if isinstance(c, ChanceConstraint)] or [
            xi for xi in model.component_objects(Uncertain) if xi.model() is model.model()
        ]
        return [(block, component.mark) for component in marked]

    def finish(self, result: Result, decision: Decision | None) -> Result:
        """Also leave each radius on its constraint, where a term that shares the ball finds it."""
        for rows, found in zip(self._lowered.chances, result.constraints, strict=True):
            rows.constraint.last_radius = found.radius
        return super().finish(result, decision)

    def write_back(self, status: Status, decision: Decision | None) -> None:
        StaleFlagManager.mark_all_as_stale()
        if decision is None and status is not Status.UNKNOWN:
            return  # As after Pyomo's own solvers, the old values stay, and are stale.
        variables = [(k, v) for k, v in enumerate(self._lowered.variables) if v is not None]
        values = (
            [None] * self.program.host.size if decision is None else (decision.x + 0.0).tolist()
        )
        for column, variable in variables:
            variable.set_value(values[column], skip_validation=True)
        StaleFlagManager.mark_all_as_stale(delayed=True)
        dual, rc = (self._emptied_suffix(name) for name in ("dual", "rc"))
        if decision is None or (duals := decision.duals) is None:
            return
        reported = self.program.reported
        if dual is not None:
            for link in self._lowered.links:
                price = reported(_dual(link, duals, decision.x))
                dual[link.constraint] = dual.get(link.constraint, 0.0) + price
            chances = zip(self._lowered.chances, self.program.chances, duals.chances, strict=False)
            for rows, chance, prices in chances:
                dual[rows.constraint] = reported(float(chance.by_written_row(prices) @ rows.signs))
        if rc is not None:
            rc.update((variable, reported(float(duals.bounds[k]))) for k, variable in variables)

    def values(self, decision: Decision) -> list[tuple[str, Any]]:
        """In the order of their declaration, and then any from outside the block."""
        columns = {id(v): k for k, v in enumerate(self._lowered.variables) if v is not None}
        declared = map(id, self.model.component_data_objects(Var))
        order = [columns.pop(key) for key in declared if key in columns]
        names, x = self.program.column_names or (), (decision.x + 0.0).tolist()
        return [(names[k], x[k]) for k in (*order, *columns.values())]

    def _emptied_suffix(self, name: str) -> Suffix | None:
        suffix = self.model.component(name)
        if not (isinstance(suffix, Suffix) and suffix.active and suffix.import_enabled()):
            return None
        suffix.clear_all_values()
        return suffix


solve = Pyomo.solve
least_risk = Pyomo.least_risk


def _dual(link: Link, duals: Duals, x: Floats) -> float:
    dual = 0.0 if link.row is None else link.sign * float(duals.rows[link.row])
    if link.head is None or dual == 0:
        return dual
    # Raising the limit of ‖v‖² - h² by δ raises that of ‖v‖ by δ / 2h. At h = 0 it has no rate.
    head = sum(weight * (x[key - 1] if key else 1.0) for key, weight in link.head.items())
    return dual / (2 * float(head)) if head > 0 else float("nan")
