"""Expressions as sparse sums of products.

A form maps integer keys to coefficients. With `SHIFT` bits for each of two fields, a key is

    direction << SHIFT | column    the product of a linear function of ξ and a decision, where a
                                   field of 0 stands for the number 1, so key 0 is the constant;
    -(column << SHIFT | column)    the product of two decisions;
    -atom                          a nonlinear function of other forms.

Multiplying a decision by a direction is thus adding their keys. A `StandIn` for a nonlinear
function of the uncertainty is keyed as a direction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.errors import ModelError

SHIFT = 32
MASK = (1 << SHIFT) - 1

Form = dict[int, float]


class Unsupported(Exception):
    """Why an expression cannot be lowered. Whoever knows its place turns this into a ModelError."""


class BadNumber(Unsupported):
    """A part that should be a number has no value, or none that is real."""

    def at(self, place: str) -> ModelError:
        return ModelError(f"{place} cannot be read: {self}. Correct the data.")


@dataclass(frozen=True)
class Atom:
    """A nonlinear function of certain forms, or an `Expectation` or a `CVaR` (a "term")."""

    kind: Literal["square", "root", "max", "ratio", "term"]
    arguments: tuple[Form, ...]
    loss: Any = None  # The `ReadLoss` of a term.

    @property
    def is_nonnegative(self) -> bool:
        """Whether it cannot be negative: of the maxima, that holds for an absolute value."""
        return self.kind not in ("ratio", "term") and (
            self.kind != "max" or combine((-1.0, self.arguments[0])) in self.arguments
        )


@dataclass(frozen=True)
class StandIn:
    """A maximum of uncertain forms, a square of one, or a product of two."""

    pieces: tuple[Form, ...]
    node: Any  # For messages.
    is_square: bool = False


def combine(*parts: tuple[float, Form]) -> Form:
    """The sum of `scale * form` over the parts."""
    total: Form = {}
    for scale, form in parts:
        merge(form, scale, total)
    return total


def is_constant(form: Form) -> bool:
    return form.keys() <= {0}


def is_linear(form: Form) -> bool:
    """Whether the form has no nonlinear term in the decisions."""
    return min(form, default=0) >= 0


def is_uncertain(form: Form) -> bool:
    return max(form, default=0) > MASK


def pair_key(first: int, second: int) -> int:
    return -(first << SHIFT | second) if first <= second else -(second << SHIFT | first)


def triplets(forms: Sequence[Form]) -> tuple[Ints, Any, Floats]:
    """The position of the form, the key and the coefficient, for every entry of the forms."""
    lengths = np.fromiter(map(len, forms), np.intp, len(forms))
    count = int(lengths.sum())
    keys = np.fromiter(chain.from_iterable(forms), np.int64, count)
    values = np.fromiter(chain.from_iterable(map(dict.values, forms)), float, count)
    return np.repeat(np.arange(len(forms)), lengths), keys, values


def multiply(first: Form, second: Form) -> Form:
    """The expanded product of two forms, which must be of degree 2 at most."""
    product: Form = {}
    for one, a in first.items():
        for other, b in second.items():
            if 0 < one <= MASK and 0 < other <= MASK:
                key = pair_key(one, other)
            elif not (one and other) or (
                0 < min(one, other) <= MASK and not max(one, other) & MASK
            ):
                key = one + other
            elif one > MASK and other > MASK:
                raise Unsupported("it multiplies uncertain quantities together")
            else:
                raise Unsupported("it multiplies a decision that is already multiplied or curved")
            product[key] = product.get(key, 0.0) + a * b
    return product


def merge(source: Form, scale: float, form: Form) -> None:
    """Add `scale * source` to `form`, in place."""
    if not form and scale == 1:
        form.update(source)
        return
    get = form.get
    for key, coefficient in source.items():
        form[key] = get(key, 0.0) + scale * coefficient
