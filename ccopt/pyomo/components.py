"""What ccopt's two Pyomo components have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def removed_on_error(component: Any) -> Iterator[None]:
    """Take a component off its block if building it fails: Pyomo would leave it half built."""
    try:
        yield
    except Exception:
        if (block := component.parent_block()) is not None:
            block.del_component(component)
        raise
