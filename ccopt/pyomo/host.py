"""Builds a `Host` from forms, with added columns and cones for their convex terms."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats
from ccopt.program.cones import Cones
from ccopt.program.host import Host
from ccopt.pyomo.bounds import LinearRow, Signs, column_bounds
from ccopt.pyomo.forms import (
    Atom,
    BadNumber,
    Form,
    Unsupported,
    combine,
    is_constant,
    is_linear,
    merge,
    pair_key,
    triplets,
)
from ccopt.pyomo.quadratics import (
    as_squares,
    completed_squares,
    expand,
    is_semidefinite,
    separate,
    symmetric_matrix,
)
from ccopt.pyomo.reader import Reader

_CANCELLED = 1e-13  # What rounding in an eigenvector leaves of a coefficient.


def _affine_map(forms: Sequence[Form], width: int) -> tuple[csr_array, Floats]:
    """The matrix and offset of linear forms."""
    rows, keys, values = triplets(forms)
    offset = np.zeros(len(forms))
    offset[rows[keys == 0]] = values[keys == 0]
    kept = (keys > 0) & (values != 0)
    matrix = csr_array((values[kept], (rows[kept], keys[kept] - 1)), shape=(len(forms), width))
    return matrix, offset


class Builder:
    """Gathers linear rows, cones and an objective over the columns of one reader."""

    def __init__(self) -> None:
        self.reader = Reader()
        self._rows: list[LinearRow] = []
        self._signs = Signs(self.reader.variables, self._rows)
        self._cones: list[list[Form]] = []
        self._cost: Form = {}
        self._pairs: Form = {}  # The cost's products of two columns.
        self._estimates: dict[tuple[int, bool], Form] = {}

    @property
    def width(self) -> int:
        """The number of columns. A model whose variables are all fixed gets one, held at 0."""
        return max(len(self.reader.variables), 1)

    @property
    def height(self) -> int:
        return len(self._rows)

    def add_row(self, form: Form, lower: float, upper: float) -> int:
        self._rows.append((form, lower, upper))
        return len(self._rows) - 1

    def add_convex(self, form: Form) -> tuple[int | None, Form | None]:
        """Require `form <= 0`, and return the row that has its dual, if it needs one.

        Where that row is the root `‖v‖ <= h` of a form `‖v‖² - h²`, also return h.
        """
        _check_finite(form)
        squares = as_squares(form, self.reader)
        if not squares.added and all(
            weight < 0 and (key == 0 or (key < 0 and self.reader.atom(key).is_nonnegative))
            for key, weight in squares.rest.items()
        ):
            return None, None  # As the lower side of `(0, p**2 + q**2, limit)`.
        is_ball = squares.added and squares.rest.keys() == {0} and squares.rest[0] < 0
        if not (squares.subtracted or is_ball):
            return self.add_row(self.overestimate(form), -math.inf, 0.0), None
        squares = completed_squares(form, self.reader)
        if squares.rest or len(squares.subtracted) != 1:
            raise Unsupported("its quadratic terms are not convex")
        (head,) = squares.subtracted
        if not self._signs.is_nonnegative(head):
            head = combine((-1.0, head))
        if not self._signs.is_nonnegative(head):
            raise Unsupported(
                "it is not convex, unless it is a cone such as `x**2 <= t**2` or `x**2 <= y*z` "
                "whose variables on the larger side lack a lower bound of 0"
            )
        for entry in squares.added:
            if (factors := _factors(head, entry)) is not None:  # h² - entry² is their product.
                squares.added.remove(entry)
                head = {self.reader.new_column(): 1.0}
                self._add_product_cone([head], *factors)
                break
        row = combine((1.0, self._norm(squares.added)), (-1.0, head))
        return self.add_row(row, -math.inf, 0.0), head

    def minimise(self, form: Form) -> None:
        _check_finite(form)
        pairs, squares, rest = separate(form, self.reader)
        if any(weight < 0 for weight, _ in squares) or not self._is_convex(pairs):
            pairs, squares, rest = separate(expand(form, self.reader), self.reader)
            if not self._is_convex(pairs):
                raise Unsupported("its quadratic terms curve the wrong way")
        for weight, argument in squares:
            # Expanded, `(x - 1e8)**2` would lose all that is small beside 1e16.
            column = self.reader.new_column()
            self.add_row(combine((1.0, argument), (-1.0, {column: 1.0})), 0.0, 0.0)
            pairs[-pair_key(column, column)] = weight
        self._cost, self._pairs = self.overestimate(rest), pairs

    def overestimate(self, form: Form) -> Form:
        """A linear form that is at least the given convex one, and that a solver can make equal."""
        if is_linear(form):
            return form
        _check_finite(form)
        squares = as_squares(form, self.reader)
        if squares.subtracted:
            raise Unsupported("its quadratic terms are not convex")
        linear = {key: weight for key, weight in squares.rest.items() if key >= 0}
        if squares.added:
            linear |= self._ratio(squares.added, {0: 1.0})
        for key, weight in squares.rest.items():
            if key < 0:
                merge(self._estimate(key, is_above=weight > 0), weight, linear)
        return linear

    def keep_domains(self, skipped: int = 0) -> None:
        """Keep the argument of every root at 0 or above, even where its row always holds.

        The first `skipped` atoms are left to the user's own constraints.
        """
        for key, atom in enumerate(self.reader.atoms[skipped:], skipped + 1):
            if atom.kind == "root" and not self._estimates.keys() & {(-key, True), (-key, False)}:
                squares = completed_squares(atom.arguments[0], self.reader)
                if squares.subtracted or squares.rest:
                    self._estimate(-key, is_above=False)

    def host(self) -> Host:
        width = self.width
        columns = list(map(column_bounds, self.reader.variables)) or [(0.0, 0.0, False)]
        lower, upper, integer = np.array(columns, dtype=float).T.copy()
        matrix, constants = _affine_map([row[0] for row in self._rows], width)
        row_lower, row_upper = np.reshape([row[1:] for row in self._rows], (-1, 2)).T - constants
        cost = np.zeros(width + 1)
        cost[list(self._cost)] = list(self._cost.values())
        cones = None
        if self._cones:
            entries = [form for cone in self._cones for form in cone]
            sizes = np.array([len(cone) for cone in self._cones], dtype=np.intp)
            cones = Cones(*_affine_map(entries, width), sizes)
        return Host(
            cost[1:],
            lower,
            upper,
            integer > 0,
            matrix,
            row_lower.copy(),
            row_upper.copy(),
            float(cost[0]),
            2 * symmetric_matrix(self._pairs, width + 1)[1:, 1:] if self._pairs else None,
            cones,
        )

    def _is_convex(self, pairs: Form) -> bool:
        return not pairs or is_semidefinite(symmetric_matrix(pairs, self.width + 1))

    def _estimate(self, key: int, is_above: bool) -> Form:
        """A linear form for an atom: its epigraph variable if `is_above`, else its hypograph's."""
        if (key, is_above) not in self._estimates:
            atom = self.reader.atom(key)
            if atom.kind == "term":
                return atom.loss.estimate(is_above)
            self._estimates[key, is_above] = (
                self._epigraph(atom) if is_above else self._hypograph(atom)
            )
        return self._estimates[key, is_above]

    def _epigraph(self, atom: Atom) -> Form:
        for argument in atom.arguments:
            _check_finite(argument)
        if atom.kind == "max":
            top = {self.reader.new_column(): 1.0}
            for argument in atom.arguments:
                self.add_row(combine((1.0, self.overestimate(argument)), (-1.0, top)), -math.inf, 0)
            return top
        squares = completed_squares(atom.arguments[0], self.reader)
        if squares.subtracted or squares.rest:
            place = "under a square root" if atom.kind == "root" else "divided by a decision"
            raise Unsupported(f"what is {place} in it is not a sum of squares")
        if atom.kind == "root":
            return self._norm(squares.added)
        divisor = atom.arguments[1]
        if not (is_linear(divisor) and self._signs.is_nonnegative(divisor)):
            raise Unsupported("it divides by something that the bounds do not keep at 0 or above")
        return self._ratio(squares.added, divisor)

    def _hypograph(self, atom: Atom) -> Form:
        if atom.kind != "root":
            raise Unsupported("it has an absolute value, a maximum or a ratio on the larger side")
        root = {self.reader.new_column(): 1.0}
        square = {self.reader.new_atom(Atom("square", (root,))): 1.0}
        try:
            self.add_convex(combine((1.0, square), (-1.0, atom.arguments[0])))
        except Unsupported:
            raise Unsupported(
                "it has a square root on the larger side that is not concave"
            ) from None
        return root

    def _norm(self, entries: list[Form]) -> Form:
        """A form that is at least the 2-norm of the entries."""
        if all(map(is_constant, entries)):
            return {0: math.hypot(*(entry.get(0, 0.0) for entry in entries))}
        if len(entries) == 1:
            return self._epigraph(Atom("max", (entries[0], combine((-1.0, entries[0])))))
        top = {self.reader.new_column(): 1.0}
        self._cones.append([top, *entries])
        return top

    def _ratio(self, entries: list[Form], divisor: Form) -> Form:
        """A form that is at least `‖entries‖² / divisor`."""
        top = {self.reader.new_column(): 1.0}
        self._add_product_cone(entries, top, divisor)
        return top

    def _add_product_cone(self, entries: list[Form], u: Form, w: Form) -> None:
        """Require `‖entries‖² <= u * w`: 4·u·w is (u + w)² - (u - w)²."""
        self._cones.append([*(combine((0.5, u), (sign, w)) for sign in (0.5, -0.5)), *entries])


def _factors(head: Form, entry: Form) -> tuple[Form, Form] | None:
    """The sum and the difference of two forms, if a decision cancels from either."""
    sums = [combine((1.0, head), (sign, entry)) for sign in (1.0, -1.0)]
    u, w = (
        {key: c for key, c in form.items() if abs(c) > _CANCELLED * abs(head.get(key, 0.0))}
        for form in sums
    )
    return (
        (u, w) if any(key and c and (key in u) != (key in w) for key, c in head.items()) else None
    )


def _check_finite(form: Form) -> None:
    if not math.isfinite(sum(form.values())):
        raise BadNumber("it holds a number that is NaN or infinite")
