"""`Expectation` and `CVaR`, as scalar CVXPY expressions."""

import operator
import uuid
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops.lin_utils import get_id

from ccopt.cvxpy.atoms import is_known_linear
from ccopt.cvxpy.constraint import ChanceConstraint
from ccopt.cvxpy.label_order import check_order
from ccopt.cvxpy.parameters import Snapshot, parameters_of
from ccopt.cvxpy.pieces import as_square
from ccopt.cvxpy.rows import RowReader
from ccopt.cvxpy.trees import describe, nodes_in, rewritten
from ccopt.cvxpy.uncertain import Uncertain, in_order, uncertains_in
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import ModelError
from ccopt.data.parameters import is_parameter
from ccopt.frontend.measures import TermHeading, check_own_ball, check_tail_share
from ccopt.program.chance import Chance
from ccopt.program.worst_means import measure_value


class Term(cp.Expression):
    """The largest mean, over a ball, of the worst `risk` share of an expression.

    To CVXPY it is a leaf, so that no rule of theirs is applied to what is inside.
    """

    _warned: set[float] | None = None  # The risks that have had their warning.

    def __new__(cls, expr: Any = None, **options: Any) -> Any:
        """An expression without uncertainty is its own mean."""
        if expr is None or uncertains_in(expr := _scalar(expr, cls.__name__)):
            return super().__new__(cls)
        return expr

    def __init__(self, expr: Any, risk: Any, ball: Any, name: str | None) -> None:
        if hasattr(self, "key"):  # `__new__` has handed back a term that was given to it.
            return
        self._expr, self._risk = rewritten(_scalar(expr, type(self).__name__), as_square), risk
        check_order([self._expr])
        self._ball = ball if isinstance(ball, ChanceConstraint) else check_own_ball(ball)
        self.title = None if name is None else str(name)
        self.key, self.id = uuid.uuid4().hex, get_id()
        self.args: list[Any] = []
        self._known: tuple[float, Snapshot, list[Any]] | None = None
        super().__init__()

    @property
    def ball(self) -> Wasserstein | ChanceConstraint:
        return self._ball

    @property
    def risk(self) -> Any:
        return self._risk

    @property
    def shares(self) -> ChanceConstraint | None:
        return self._ball if isinstance(self._ball, ChanceConstraint) else None

    @cached_property
    def factor(self) -> int:
        """-1 for the plain mean of what is concave, which is minus the mean of a convex `loss`."""
        return -1 if self.is_concave() and not self.is_convex() else 1

    @cached_property
    def loss(self) -> Any:
        return self._expr if self.factor > 0 else -self._expr

    def heading(self, name: str, shared: Chance | None) -> TermHeading:
        ball = shared or check_own_ball(self._ball).now()
        return TermHeading(
            name, self.key, check_tail_share(self._risk, self._warned), ball, self.factor
        )

    def heading_parameters(self) -> list[Any]:
        return parameters_of([self._risk, self._own_ball.radius])

    def uncertains(self) -> list[Uncertain]:
        """The quantities that its ball is over."""
        return (
            self.shares.uncertains()
            if self.shares is not None
            else in_order(uncertains_in(self._expr))
        )

    @property
    def value(self) -> float | None:
        """At the variables' present values. An "auto" radius is known only for those of a solve."""
        if self._known is not None:
            value, leaves, objects = self._known
            if leaves.changed() is None and all(map(operator.is_, objects, self._objects())):
                return value
        if self._own_ball.is_auto or any(leaf.value is None for leaf in self._leaves()):
            return None
        reader = RowReader([], [self])
        x, (measure,) = reader.values(), reader.assemble()[1]
        return self.remember(measure_value(measure, x))

    def remember(self, mean: float) -> float:
        """Keep the measure of the `loss` as the value, for as long as what it came from stays."""
        value = self.factor * float(mean)
        self._known = value, Snapshot(self._leaves(), values=True), self._objects()
        return value

    def _leaves(self) -> list[Any]:
        return [*self.variables(), *self.parameters()]

    def _objects(self) -> list[Any]:
        terms = [self, *terms_in([self._expr])]
        return [self._own_ball, *(xi.samples for term in terms for xi in term.uncertains())]

    @property
    def _own_ball(self) -> Wasserstein:
        return self._ball.ball if isinstance(self._ball, ChanceConstraint) else self._ball

    def name(self) -> str:
        return self.title or f"{type(self).__name__}({describe(self._expr)})"

    def variables(self) -> list[Any]:
        return list(self._expr.variables())

    def parameters(self) -> list[Any]:
        """Ordinary parameters only: the uncertainty ends here."""
        leaves = {id(p): p for p in (*self._expr.parameters(), *self.heading_parameters())}
        return [leaf for leaf in leaves.values() if not isinstance(leaf, Uncertain)]

    @cached_property
    def _curvature(self) -> tuple[bool, bool]:
        """Only the plain mean can be concave. What is neither is refused when it is read."""
        numbers = (self._risk, self._own_ball.radius)
        if self.shares is not None or any(map(is_parameter, numbers)) or numbers != (1, 0):
            return True, False
        curved = rewritten(self._expr, _with_curvature)
        return curved.is_convex() or not curved.is_concave(), curved.is_concave()

    def is_convex(self) -> bool:
        return self._curvature[0]

    def is_concave(self) -> bool:
        return self._curvature[1]

    def _no(self, *args: Any, **options: Any) -> bool:
        return False

    is_constant = is_nonneg = is_nonpos = is_imag = is_complex = _no  # type: ignore[assignment]
    _supports_diffengine = _no
    is_log_log_convex = is_log_log_concave = is_linearizable_convex = is_linearizable_concave = _no

    def is_dpp(self, context: str = "dcp") -> bool:
        return True

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def domain(self) -> list[Any]:
        return []

    @property
    def grad(self) -> dict[Any, Any]:
        return dict.fromkeys(self.variables())

    def get_bounds(self) -> tuple[Any, Any]:
        return np.array(-np.inf), np.array(np.inf)

    def copy(self, args: Any = None, id_objects: Any = None) -> Any:
        return (id_objects or {}).get(id(self), self)

    def canonicalize(self) -> NoReturn:
        raise ModelError(
            f"CVXPY cannot solve a problem that holds {self.name()}. Call "
            '`ccopt.cvxpy.solve(problem)`, or solve `reformulate(problem, method="cvar")`.'
        )


class Expectation(Term):
    """The largest mean of a scalar expression over a ball.

    Args:
        expr: Convex in the decisions. In the uncertainty it is a sum of affine terms and their
            maxima; without a ball, of their squares too, and then it may also be concave.
        ball: A `Wasserstein` of numeric radius, or a `ChanceConstraint` whose ball to share. By
            default the mean is over the samples themselves.
        name: For messages and reports, and for `result[name]`.
    """

    def __init__(
        self,
        expr: Any,
        *,
        ball: Wasserstein | ChanceConstraint | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(expr, 1.0, ball, name)


class CVaR(Term):
    """The largest mean, over a ball, of the worst `risk` share of a scalar loss.

    Args:
        expr: Convex in the decisions. In the uncertainty it is a sum of affine terms and maxima.
        risk: 0.05 for the worst 5%: a number, or an expression of parameters.
        ball, name: As for `Expectation`.
    """

    def __init__(
        self,
        expr: Any,
        *,
        risk: float | cp.Expression,
        ball: Wasserstein | ChanceConstraint | None = None,
        name: str | None = None,
    ) -> None:
        self._warned = set()
        risk = risk if is_parameter(risk) else check_tail_share(risk, self._warned)
        super().__init__(expr, risk, ball, name)


def terms_in(items: Iterable[Any]) -> list[Term]:
    """Those inside others too."""
    found = [node for node in nodes_in(items) if isinstance(node, Term)]
    inner = terms_in(term._expr for term in found) if found else []
    return list({id(term): term for term in (*found, *inner)}.values())


def _scalar(expr: Any, kind: str) -> Any:
    if isinstance(expr, cp.Constraint):
        raise ModelError(
            f"{kind} takes an expression, not the constraint {describe(expr)}. Compare the term "
            f"itself, as in `{kind}(loss, ...) <= limit`."
        )
    if (expr := cp.Expression.cast(expr)).size != 1:
        raise ModelError(
            f"{kind} takes a scalar, but {describe(expr)} has shape {expr.shape}. Give its "
            "`cp.sum`, or make one term for each entry."
        )
    return expr


def _with_curvature(node: Any) -> Any:
    """CVXPY takes any function of the uncertainty alone for a constant. This one is not."""
    if node.args and not is_known_linear(node) and node.is_constant() and uncertains_in(node):
        convex = cp.abs(cp.Variable(node.shape))
        return -convex if node.is_atom_concave() and not node.is_atom_convex() else convex
    return None
