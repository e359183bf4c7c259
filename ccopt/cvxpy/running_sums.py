"""A long `cumsum`, without writing out every one of its sums."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from ccopt.cvxpy import forms
from ccopt.cvxpy.forms import Forms
from ccopt.cvxpy.rules import DecisionRule
from ccopt.cvxpy.trees import rewritten
from ccopt.cvxpy.uncertain import Uncertain
from ccopt.data.arrays import Ints

LONG = 256  # Steps. Shorter sums are written out.
_BLOCK = 8  # Steps. A sum has up to this many entries at each level of the recursion.


def running_sums(form: Forms, lines: Ints, abbreviate: Callable[[Forms], Forms]) -> Forms:
    """The sums of the form's rows down each column of `lines`, in the places of those rows.

    Each is a few rows of its own block, and abbreviations for the blocks before it. So only the
    sums that a model uses are ever spelled out.
    """
    length, width = lines.shape
    block = np.arange(length) // _BLOCK
    later, back = np.nonzero(np.arange(length)[:, None] % _BLOCK >= np.arange(_BLOCK))
    within = forms.apply(_gathering(lines[later], lines[later - back], form.size), form)
    if length <= _BLOCK:
        return within
    ends, count = lines[_BLOCK - 1 : -1 : _BLOCK], int(block[-1]) * width
    totals = forms.apply(Forms.of_symbols(ends.ravel()), within)
    totals = abbreviate(totals) if totals.symbols.any() else totals  # Numbers must stay numbers.
    numbers = np.arange(count).reshape(-1, width)
    before = running_sums(totals, numbers, abbreviate)
    spread = _gathering(lines[_BLOCK:], numbers[block[_BLOCK:] - 1], form.size)
    return forms.add([within, forms.apply(spread, before)])


def at_zero(expression: Any) -> Any:
    """The expression where every uncertain quantity is 0."""

    def certain(node: Any) -> Any:
        if isinstance(node, DecisionRule):
            return node.constant
        return cp.Constant(np.zeros(node.shape)) if isinstance(node, Uncertain) else None

    return rewritten(expression, certain)


def _gathering(rows: Ints, sources: Ints, size: int) -> Forms:
    return Forms.of_entries(rows.ravel(), sources.ravel(), np.ones(rows.size), size)
