"""Lowers the losses of `Expectation` and `CVaR` terms to `RiskMeasure`."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import ModelError
from ccopt.frontend.measures import (
    TermHeading,
    check_covered,
    nested_error,
    not_convex_error,
    unshared_error,
    wrong_side_error,
)
from ccopt.frontend.samples import JointSamples
from ccopt.program.chance import Chance
from ccopt.program.measures import RiskMeasure
from ccopt.program.worst_means import measure_value
from ccopt.pyomo.forms import (
    SHIFT,
    Atom,
    BadNumber,
    Form,
    Unsupported,
    combine,
    is_linear,
    is_uncertain,
)
from ccopt.pyomo.present import PresentReader
from ccopt.pyomo.products import with_squares
from ccopt.pyomo.reader import Reader
from ccopt.pyomo.recursion import deep_expressions
from ccopt.pyomo.rows import ReadRows, UncertainForms

Linearise = Callable[[Form], Form]


class WrongSide(Unsupported):
    """A term stands where it makes the model nonconvex."""

    def __init__(self, name: str, *, is_concave: bool = False) -> None:
        super().__init__(name)
        self.is_concave = is_concave

    def at(self, place: str) -> ModelError:
        return wrong_side_error(str(self), place, is_concave=self.is_concave)


class ReadLoss:
    """An `Expectation` or a `CVaR`, read as far as the form of its loss.

    Its first `estimate` says whether the model bounds it from above or from below, and so sets
    `sign`, which is 0 until then. The term is then `sign` times the sum of its `columns`.
    """

    def __init__(
        self,
        term: Any,
        name: str,
        reader: Reader,
        linearise: Linearise,
        read_inner: Callable[[Any], Form],
        model: Any = None,
    ) -> None:
        self.term, self.name, self._reader, self._linearise = term, name, reader, linearise
        self.risk, self.ball = term.numbers()
        self._model, self.sign = model, 0.0
        self.columns: list[int] = []
        try:
            self.form = with_squares(reader.read_loss(term.loss, read_inner), reader)
        except Unsupported as cause:
            raise self._error(cause) from None
        # The maxima and squares of the uncertainty in it, each after its weight.
        self._curved = [(w, s) for k, w in self.form.items() if w and (s := self._stand_in(k))]

    @property
    def is_plain(self) -> bool:
        """Whether it is the mean over the samples, which changes sign with its loss."""
        return self.risk == 1 and isinstance(self.ball, Wasserstein) and self.ball.radius == 0

    @property
    def is_affine(self) -> bool:
        return self.is_plain and is_linear(self.form) and not self._curved

    def estimate(self, is_above: bool) -> Form:
        """A form that is at least the term, or at most, and that a solver can make equal to it."""
        sign = 1.0 if is_above or self.is_affine else -1.0
        is_nonconvex = self._curves_against(sign) if self.is_plain else sign < 0
        if is_nonconvex or self.sign == -sign:
            raise WrongSide(self.name, is_concave=sign > 0)
        if not self.sign:
            self._lower(sign)
        return {column + 1: sign for column in self.columns}

    def settle(self) -> None:
        """Give a sign to a term that no estimate was needed of, such as one with the factor 0."""
        if self.sign:
            return
        try:
            self.estimate(is_above=not (self.is_plain and self._curves_against(1.0)))
        except ModelError:
            if not self.is_plain or self._curved:
                raise
            self.estimate(is_above=False)

    def value(self, x: Floats) -> float:
        return self.sign * float(x[self.columns].sum())

    def measure(
        self, width: int, joint: JointSamples, shared: tuple[ReadRows, Chance] | None
    ) -> RiskMeasure:
        ball, forms, uncertains = self.ball, self._forms, None
        if shared is not None:
            uncertains, ball = shared[0].forms.uncertains(), shared[1]
            check_covered(self.name, forms.uncertains(), ball.name, uncertains)
        samples, rows = forms.assembled(width, joint.of, uncertains)
        maxima = forms.maxima(rows)
        heading = TermHeading(self.name, self.term.key, self.risk, ball, self.sign)
        column, *others = self.columns
        return heading.measure(samples, *maxima.as_sum(), column, maxima.squares(), *others)

    def _curves_against(self, sign: float) -> bool:
        """Whether `sign` times the loss is concave in the uncertainty, and not affine."""
        return bool(self._curved) and all(sign * weight < 0 for weight, _ in self._curved)

    def _lower(self, sign: float) -> None:
        self._forms = UncertainForms(
            self._reader, self._linearise, self.name, self._model, squares=True
        )
        try:
            self._forms.add(self.name, combine((sign, self.form)))
        except Unsupported as cause:
            if sign < 0 and not self._curved and not isinstance(cause, BadNumber):
                raise WrongSide(self.name) from None
            raise self._error(cause) from None
        count = 1 + any(stand_in.is_square for _, stand_in in self._curved)
        self.sign, self.columns = sign, [self._reader.new_column() - 1 for _ in range(count)]

    def _stand_in(self, key: int) -> Any:
        return self._reader.stand_ins.get(key >> SHIFT)

    def _error(self, cause: Unsupported) -> ModelError:
        if isinstance(cause, BadNumber):
            return cause.at(self.name)
        return not_convex_error(self.name, str(cause))


class Losses:
    """The terms of one model, each read once."""

    def __init__(self, model: Any, reader: Reader, linearise: Linearise) -> None:
        self._model, self._reader, self._linearise = model.model(), reader, linearise
        self._read: dict[int, ReadLoss] = {}
        self._forms: dict[int, Form] = {}
        self._names: Counter[str] = Counter()

    @property
    def uncertain(self) -> list[ReadLoss]:
        """Those that become a `RiskMeasure`. A term whose loss is certain is just that loss."""
        return [loss for loss in self._read.values() if is_uncertain(loss.form)]

    @property
    def certain_terms(self) -> list[Any]:
        return [loss.term for loss in self._read.values() if not is_uncertain(loss.form)]

    def of(self, term: Any) -> ReadLoss:
        if id(term) not in self._read:
            self._names[term.name] += 1
            name = term.name + (f" {count}" if (count := self._names[term.name]) > 1 else "")
            self._read[id(term)] = ReadLoss(
                term, name, self._reader, self._linearise, partial(self._inner, name), self._model
            )
        return self._read[id(term)]

    def form(self, term: Any) -> Form:
        """The term in a host. As an atom, it gets its sign when the host is made linear."""
        if id(term) not in self._forms:
            if not is_uncertain(form := (loss := self.of(term)).form):
                self._forms[id(term)] = form
            elif loss.is_affine:
                self._forms[id(term)] = loss.estimate(is_above=True)
            else:
                self._forms[id(term)] = {self._reader.new_atom(Atom("term", (), loss)): 1.0}
        return self._forms[id(term)]

    def _inner(self, outer: str, term: Any) -> Form:
        if is_uncertain((loss := self.of(term)).form) and not loss.is_affine:
            raise nested_error(loss.name, outer)
        return self.form(term)

    def measures(
        self, width: int, joint: JointSamples, read: Sequence[ReadRows], chances: Sequence[Chance]
    ) -> tuple[RiskMeasure, ...]:
        pairs = {id(pair[0].constraint): pair for pair in zip(read, chances, strict=True)}
        for loss in self.uncertain:
            if not isinstance(loss.ball, Wasserstein) and id(loss.ball) not in pairs:
                raise unshared_error(loss.name, loss.ball.name)
        return tuple(m.measure(width, joint, pairs.get(id(m.ball))) for m in self.uncertain)


def current_value(term: Any) -> float:
    """The term at the present values of variables, parameters and samples."""
    reader, joint, shared = PresentReader(), JointSamples(), None
    with deep_expressions():
        loss = ReadLoss(
            term, term.name, reader, reader.frozen, lambda inner: {0: current_value(inner)}
        )
        if not is_uncertain(loss.form):
            return reader.value(loss.form)
        x = reader.point()
        loss.settle()
        if not isinstance(loss.ball, Wasserstein):  # Only its ball is needed, not its values.
            rows = ReadRows(loss.ball, reader, lambda form: {k: form[k] for k in form if k >= 0})
            shared = rows, _as_solved(rows.chance(len(reader.variables) + 1, joint), term)
    measure = loss.measure(width := len(reader.variables) + 1, joint, shared)
    return loss.sign * measure_value(measure, np.pad(x, (0, width - len(x))))


def _as_solved(chance: Chance, term: Any) -> Chance:
    if not chance.asked.is_auto:
        return chance
    if term.ball.last_radius is None:
        raise ModelError(
            f'{term.name} has no value yet, because it shares the "auto" radius of {chance.name}. '
            "Solve the model first."
        )
    return chance.with_radius(term.ball.last_radius)
