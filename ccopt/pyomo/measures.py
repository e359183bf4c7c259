"""`Expectation` and `CVaR`, as Pyomo sees them."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from pyomo.core.base.component import ModelComponentFactory
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.base.var import VarData

from ccopt.data.ball import Wasserstein
from ccopt.data.errors import InputError, ModelError
from ccopt.data.parameters import is_parameter
from ccopt.frontend.measures import check_own_ball, check_tail_share
from ccopt.pyomo.components import OTHER_SOLVER, KeptRule, as_scalar, removed_on_error
from ccopt.pyomo.constraint import ChanceConstraintData, IndexedChanceConstraint
from ccopt.pyomo.losses import current_value


class _Unreadable:
    """Stands for the domain, which some solver interfaces reach without the public properties."""

    def bounds(self) -> NoReturn:
        raise _unreadable_error("an Expectation or a CVaR")

    get_interval = bounds


class Term(VarData, IndexedComponent):
    """The largest mean, over a ball, of the worst `risk` share of a loss.

    To Pyomo it is a variable with a value, so that expressions of it can be evaluated. But it has
    no bounds to read, so no solver can take it for a decision.
    """

    is_term = True  # For the modules that this one imports, which cannot test its class.
    _constructed: bool

    def __init__(self, expr: Any, rule: Any, risk: Any, ball: Any, options: dict[str, Any]) -> None:
        if (expr is None) == (rule is None) or not (rule is None or callable(rule)):
            raise InputError(
                f"{type(self).__name__} takes either an expression, or as rule= a function of the "
                "block that returns one."
            )
        if isinstance(ball, IndexedChanceConstraint):
            raise InputError(
                f"ball is the indexed {ball.name}, whose members each have a ball. Give one of "
                f"them, as in {ball.name}[index]."
            )
        VarData.__init__(self, self)
        IndexedComponent.__init__(self, ctype=Term, **options)
        self._index, self._domain = None, _Unreadable()  # type: ignore[misc]
        self._data[None] = self
        self._warned: set[float] = set()
        self.risk = risk if is_parameter(risk) else check_tail_share(risk, self._warned)
        self.ball = ball if isinstance(ball, ChanceConstraintData) else check_own_ball(ball)
        self.token, self._kept = uuid.uuid4().hex, KeptRule(rule)
        if rule is None:
            self._set_loss(expr)

    @property
    def key(self) -> str:
        """Finds this term in a result, also from a clone or a pickled copy of the model."""
        return f"{self.token} {self.name}"

    def numbers(self) -> tuple[float, Any]:
        """The risk and the ball as they are now, or the chance constraint whose ball it shares."""
        ball = self.ball.now() if isinstance(self.ball, Wasserstein) else self.ball
        return check_tail_share(self.risk, self._warned), ball

    def construct(self, data: Any = None) -> None:
        if not self._constructed:
            with removed_on_error(self):
                self._set_loss(self._kept.rule(self.parent_block()))

    def _set_loss(self, expr: Any) -> None:
        place = f"The loss of {type(self).__name__}"
        self.loss = as_scalar(expr, place, "Sum its entries, or write one term for each.")
        self._constructed = True

    def __call__(self, exception: Any = True) -> float | None:
        if exception is not False:
            return current_value(self)
        with suppress(ModelError):
            return current_value(self)
        return None

    def _refuse_change(self, *args: Any, **options: Any) -> NoReturn:
        raise ModelError(
            f"{self.name} is computed from its loss, so it cannot be set, bounded or fixed. To "
            "limit it, write a Constraint."
        )

    def _refuse_solver(self) -> NoReturn:
        raise _unreadable_error(self.name)

    set_value = fix = setlb = setub = _refuse_change
    value = property(lambda self: self(False), _refuse_change)
    fixed = property(lambda self: False, _refuse_change)
    bounds = lb = ub = lower = upper = domain = property(_refuse_solver, _refuse_change)

    def _pprint(self) -> tuple[Any, ...]:
        ball = self.ball.radius if isinstance(self.ball, Wasserstein) else f"of {self.ball.name}"
        return (
            [("Kind", type(self).__name__)],
            self._data.items(),
            ("Loss", "Risk", "Radius"),
            lambda *_: [getattr(self, "loss", None), self.risk, ball],
        )


@ModelComponentFactory.register("The largest mean of a loss over a Wasserstein ball.")
class Expectation(Term):
    """The largest mean of `expr` over the ball: a term for an objective or an ordinary constraint.

    Use it inline, or assign it to the model first.

    Args:
        expr: Convex in the uncertainty: affine terms, `abs` and `maximum` of those, and, without a
            ball, their squares.
        ball: A `Wasserstein` with a numeric radius, or a chance constraint whose ball to share. By
            default, the samples themselves.
        rule: In place of `expr`, a function of the block, for a term that is assigned to it.
    """

    def __init__(
        self,
        expr: Any = None,
        *,
        ball: Any = None,
        rule: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(expr, rule, 1.0, ball, options)


@ModelComponentFactory.register("The largest mean of a loss's tail over a Wasserstein ball.")
class CVaR(Term):
    """As `Expectation`, of the worst `risk` share of the outcomes. `risk` may be a Param."""

    def __init__(
        self,
        expr: Any = None,
        *,
        risk: Any,
        ball: Any = None,
        rule: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(expr, rule, risk, ball, options)


def _unreadable_error(name: str) -> ModelError:
    return ModelError(
        f"The model holds {name}, a term over the uncertainty that Pyomo cannot read by itself. "
        f"Use ccopt.pyomo.solve(model), or {OTHER_SOLVER}."
    )
