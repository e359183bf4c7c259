"""The chance constraint, as a member of a CVXPY problem's constraint list."""

import uuid
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from cvxpy import Expression
from cvxpy.constraints import Constraint, Equality, Inequality, NonNeg, NonPos, Zero

from ccopt.cvxpy.label_order import check_order
from ccopt.cvxpy.parameters import parameters_of
from ccopt.cvxpy.rows import RowReader, entry_names
from ccopt.cvxpy.trees import describe
from ccopt.cvxpy.uncertain import Uncertain, in_order, uncertains_in
from ccopt.data.ball import Wasserstein, check_ball, check_risk
from ccopt.data.errors import ModelError
from ccopt.data.parameters import is_parameter
from ccopt.frontend.errors import OTHER_SOLVER, equality_error, no_event_error
from ccopt.frontend.names import stem_of
from ccopt.frontend.rows import Heading, check_joint, label_rows
from ccopt.geometry.events import LinearEvent


class ChanceConstraint(Constraint):
    """All rows hold together with probability at least `1 - risk`, throughout the ball.

    Args:
        rows: A list, or a dict by name, of CVXPY inequalities of any shape. Each is affine in the
            uncertainty and affine in the decisions, plus convex terms free of uncertainty, and
            maxima or absolute values of such terms.
        risk: The largest probability of failure: a number, or an expression of parameters.
        ball: The distributions to guard against. By default, `Wasserstein()`.
        joint: If False, each scalar row holds by itself at `risk`. `abs(e) <= b` is one row.
        name: For messages and reports, and for `result[name]`.
        labels: By the name of an array row, a label for each entry, to show in place of its index
            or of the samples' own label.
    """

    def __init__(
        self,
        rows: Any,
        *,
        risk: float | Expression,
        ball: Wasserstein | None = None,
        joint: bool = True,
        name: str | None = None,
        labels: Mapping[str, Iterable[Any]] | None = None,
    ) -> None:
        self._warned: set[float] = set()
        self.risk = risk if is_parameter(risk) else check_risk(risk, self._warned)
        self.ball = check_ball(ball)
        self.joint = check_joint(joint)
        self.key = uuid.uuid4().hex
        self.title = None if name is None else str(name)
        labelled = label_rows(rows)
        self._row_labels = [label for label, _ in labelled]
        super().__init__([_excess(row, f"{label} of {self.name()}") for label, row in labelled])
        if not any(arg.size for arg in self.args):
            raise ModelError(f"The rows of {self.name()} are all empty. Give at least one entry.")
        check_order(self.args)
        self._entry_labels = {str(row): list(entries) for row, entries in (labels or {}).items()}
        sizes = {label: arg.size for label, arg in zip(self._row_labels, self.args, strict=True)}
        for row, entries in self._entry_labels.items():
            if sizes.get(row) != len(entries):
                raise ModelError(
                    f"labels has {len(entries)} labels for {row!r}, but the rows and their sizes "
                    f"are {sizes}. Give one label per entry of a named row."
                )

    def name(self) -> str:
        return self.title or "chance"

    def event(self) -> LinearEvent:
        """The safe set at the variables' current values, whoever solved the model."""
        reader = RowReader([self])
        for variable in self.variables():
            if variable.value is None:
                raise no_event_error(f"The Variable {variable.name()}", self.name())
        return reader.assemble()[0][0].event(reader.values())

    def heading(self, name: str) -> Heading:
        risk, ball = check_risk(self.risk, self._warned), check_ball(self.ball).now()
        return Heading(name, self.key, risk, ball, check_joint(self.joint))

    def labelled_rows(self) -> list[tuple[str, Any]]:
        return list(zip(self._row_labels, self.args, strict=True))

    def row_names(self) -> list[str]:
        return [name for row in self.labelled_rows() for name in self._entry_names(*row)]

    def row_stems(self) -> list[str | None]:
        """For each scalar row, what a label of the samples would follow in its name."""
        stems: list[str | None] = []
        for label, arg in self.labelled_rows():
            stem = label if arg.shape else stem_of(label)
            stems += [None if label in self._entry_labels else stem] * arg.size
        return stems

    def _entry_names(self, label: str, expression: Any) -> list[str]:
        if label in self._entry_labels:
            return [f"{label}[{entry}]" for entry in self._entry_labels[label]]
        return entry_names(label, expression.shape)

    def parameters(self) -> list[Any]:
        """Ordinary parameters only, lest CVXPY ask for the value of an `Uncertain`."""
        leaves = {id(leaf): leaf for leaf in (*super().parameters(), *self.heading_parameters())}
        return [leaf for leaf in leaves.values() if not isinstance(leaf, Uncertain)]

    def heading_parameters(self) -> list[Any]:
        return parameters_of([self.risk, check_ball(self.ball).radius])

    def uncertains(self) -> list[Uncertain]:
        """The quantities that its ball is over."""
        return in_order(leaf for arg in self.args for leaf in uncertains_in(arg))

    def save_dual_value(self, value: Any) -> None:
        """Give each row its share of the duals, in its own shape."""
        start = 0
        for dual in self.dual_variables:
            dual.save_value(value[start : start + dual.size].reshape(dual.shape))
            start += dual.size

    def __repr__(self) -> str:
        count = sum(arg.size for arg in self.args)
        rows = "1 row" if count == 1 else f"{count} rows"
        risk = self.risk if is_parameter(self.risk) else f"{self.risk:g}"
        each = "" if self.joint else ", joint=False"
        return f"ChanceConstraint({self.name()}: {rows}, risk={risk}, ball={self.ball}{each})"

    __str__ = __repr__

    @property
    def residual(self) -> NoReturn:
        raise ModelError(
            f"{self.name()} has a risk, not a residual. Read it from `result[constraint]`, or "
            "from `ccopt.worst_case(constraint.event(), samples, ball)`."
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        """CVXPY checks the rules before any solve. Past that, it would drop this constraint."""
        raise ModelError(
            f"CVXPY cannot solve a problem that holds the ChanceConstraint {self.name()}. Call "
            f"`ccopt.cvxpy.solve(problem)`, or {OTHER_SOLVER}."
        )

    is_dcp = is_dgp = is_dqcp = is_dnlp = _refuse


def _excess(row: Any, place: str) -> Any:
    """The expression that the row keeps at or below zero."""
    if isinstance(row, Inequality | NonPos):
        return row.expr
    if isinstance(row, NonNeg):
        return -row.expr
    if isinstance(row, Equality | Zero) and uncertains_in(row):
        raise equality_error(f"{place}, {describe(row)},")
    raise ModelError(
        f"{place} must be a CVXPY inequality, but is the {type(row).__name__} {describe(row)}. "
        "Write `left <= right`, and keep other constraints outside the chance constraint."
    )
