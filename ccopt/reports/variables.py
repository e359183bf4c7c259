"""The user's own variables, abridged to fit a page."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ccopt.data.arrays import Floats
from ccopt.reports.blocks import Block, Paragraph, Table
from ccopt.reports.formats import number, shorten

Values = Sequence[tuple[str, Any]]  # A name, and its number or array.

ON_FIRST_PAGE = 6
_IN_DATA = 1000  # Entries of each variable.
_WIDTH = 120  # Characters for the entries of one variable.
_NOISE = 1e-7  # Of a variable's largest entry. An interior point leaves this in place of 0.
_INDEX = re.compile(r"\[(.*?)\](?=\.|$)")
_UNNAMED = re.compile(r"var\d+")  # As CVXPY numbers them.


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    values: Floats  # Flattened.
    label: Callable[[int], str]

    @property
    def nonzero(self) -> Any:
        """The positions of the entries that are not 0, the largest first."""
        sizes = np.abs(self.values)
        order = np.argsort(-sizes, kind="stable")
        return order[sizes[order] > _NOISE * sizes.max()]

    def __str__(self) -> str:
        values, nonzero = self.values, self.nonzero
        if len(values) == 1:
            return number(values[0], 6)
        if not len(nonzero):
            return "all 0"
        if np.ptp(values) <= _NOISE * abs(values[0]):
            return f"all {number(values[0], 6)}"
        lead = f"{len(nonzero):,} are not 0. " * (len(nonzero) < len(values))
        if len(nonzero) <= _WIDTH // 6 and len(whole := self._listed(np.sort(nonzero))) <= _WIDTH:
            return whole + "; the others are 0" * bool(lead)
        if np.ptp(values[nonzero]) <= _NOISE * abs(values[nonzero[0]]):
            first = ", ".join(f"[{shorten(self.label(k), 24)}]" for k in np.sort(nonzero)[:4])
            return (
                f"{len(nonzero):,} are {number(values[nonzero[0]])}, and the others 0: {first}, …"
            )
        least = abs(values[nonzero[-1]])
        low, high = (number(v if abs(v) >= least else 0) for v in (values.min(), values.max()))
        extent = f"All about {low}" if low == high else f"From {low} to {high}"
        total = f"{extent}, with a sum of {number(values.sum(), 6)}."
        return f"{lead}{total} The largest: {self._listed(nonzero[:3])}"

    def _listed(self, places: Any) -> str:
        return ", ".join(f"[{shorten(self.label(k), 24)}] {number(self.values[k])}" for k in places)

    def data(self) -> dict[str, Any]:
        size = len(self.values)
        places = range(size) if size <= _IN_DATA else np.sort(self.nonzero[:_IN_DATA])
        entries = {self.label(k): self.values[k] for k in places}
        return {"name": self.name, "size": size, "sum": self.values.sum(), "entries": entries}


def grouped(values: Values) -> list[Variable]:
    """Numbers such as `x[a]` and `x[b]` make one variable. Those that have a name come first."""
    variables, members = list[Variable | str](), defaultdict(list)
    for name, value in values:
        if isinstance(value, float) and (indices := _INDEX.findall(name)):
            if (family := _INDEX.sub("", name)) not in members:
                variables.append(family)
            members[family].append((",".join(indices), value))
        elif 0 not in np.shape(value):
            variables += _arrays(name, value.toarray() if issparse(value) else np.asarray(value))

    def joined(family: str) -> Variable:
        labels, numbers = zip(*members[family], strict=True)
        name = f"{family}[{labels[0]}]" if len(labels) == 1 else family
        return Variable(name, np.array(numbers), labels.__getitem__)

    whole = [joined(each) if isinstance(each, str) else each for each in variables]
    return sorted(whole, key=lambda variable: bool(_UNNAMED.fullmatch(variable.name)))


def _arrays(name: str, array: Any) -> Iterator[Variable]:
    def label(k: int) -> str:
        return ",".join(map(str, np.unravel_index(k, array.shape)))

    yield Variable(name, array.real.astype(float).ravel(), label)
    if np.iscomplexobj(array):
        yield Variable(f"{name} (imaginary part)", array.imag.ravel(), label)


def variable_blocks(variables: Sequence[Variable], limit: int = ON_FIRST_PAGE) -> list[Block]:
    if not variables:
        return []
    shown = variables[:limit]
    rows = [(shorten(each.name, 40), len(each.values), str(each)) for each in shown]
    caption = f"The first {limit} of {len(variables):,} variables" * (len(variables) > limit)
    blocks: list[Block] = [Table(caption, ("Variable", "Entries", "Value"), rows)]
    if any(_UNNAMED.fullmatch(each.name) for each in shown):
        blocks.append(Paragraph("Variables such as “var1” were given no `name=` in the model."))
    return blocks
