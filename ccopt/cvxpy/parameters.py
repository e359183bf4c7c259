"""Tells whether the numbers that were read from a problem still hold."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import issparse


class Snapshot:
    """The values of parameters and the bounds of variables, at one moment."""

    def __init__(self, leaves: Iterable[Any]) -> None:
        self.leaves = list({id(leaf): leaf for leaf in leaves}.values())
        self._contents = list(map(_content, self.leaves))

    def changed(self) -> Any:
        """The first leaf that has changed since, or None."""
        pairs = zip(self.leaves, self._contents, strict=True)
        return next((leaf for leaf, content in pairs if _content(leaf) != content), None)


def _content(leaf: Any) -> list[bytes]:
    parts = (leaf.bounds or ()) if isinstance(leaf, cp.Variable) else [leaf.value]
    return [_bytes(part) for part in parts if not isinstance(part, cp.Expression | None)]


def _bytes(value: Any) -> bytes:
    if issparse(value):
        entries = value.tocoo()
        return b"".join(map(_bytes, (*entries.coords, entries.data)))
    return (np.asarray(value) + 0.0).tobytes()
