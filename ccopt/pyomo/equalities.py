"""Ordinary equalities that hold uncertainty, and so hold for every outcome."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ccopt.data.samples import Samples, side_by_side
from ccopt.frontend.policies import matched_coefficients
from ccopt.pyomo.forms import SHIFT, Form, Unsupported, is_linear
from ccopt.pyomo.reader import Reader
from ccopt.pyomo.rows import UncertainForms


class Equalities:
    def __init__(self, model: Any, reader: Reader) -> None:
        self.constraints: list[Any] = []
        self.probes: Samples | None = None  # Two outcomes, at which the audit checks them.
        self.rows = slice(0, 0)  # Of the host.
        self._reader = reader
        self.forms = UncertainForms(reader, lambda form: form, "An equality", model.model())

    def add(self, constraint: Any, form: Form, limit: float) -> None:
        if not is_linear(form) or any(key >> SHIFT in self._reader.stand_ins for key in form):
            raise Unsupported("it holds a maximum, an absolute value or another curved term")
        self.constraints.append(constraint)
        self.forms.add(constraint.name, form | {0: form.get(0, 0.0) - limit})

    def matched(self, width: int) -> list[Form]:
        """Forms that are to be 0. The first ones, one per constraint, match the constants."""
        if not self.constraints:
            return []
        self.probes, rows = self.forms.assembled(width, _probes)
        matrix, offset, _ = matched_coefficients(rows, self.probes)
        matrix.sum_duplicates()
        entries = list(zip((matrix.indices + 1).tolist(), matrix.data.tolist(), strict=True))
        spans = itertools.pairwise(matrix.indptr.tolist())
        return [
            dict([(0, constant), *entries[start:stop]])
            for constant, (start, stop) in zip(offset.tolist(), spans, strict=True)
        ]


def _probes(parts: Iterable[Samples]) -> Samples:
    """The quantities side by side. They need not have been observed together."""
    return side_by_side([replace(p, values=p.probes(2), weights=None, index=None) for p in parts])
