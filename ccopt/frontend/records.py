"""What is kept of each live model from one solve to the next."""

import uuid
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from ccopt.data.errors import InputError
from ccopt.methods.workspace import Workspace
from ccopt.results.result import Result


@dataclass(eq=False)
class Record:
    """It must not refer to its model, which would then never be freed."""

    workspace: Workspace = field(default_factory=Workspace)
    lowering: Any = None  # The front end's own.


_KEYS: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_RECORDS: WeakKeyDictionary[Any, Record] = WeakKeyDictionary()


def identity_of(model: Any, marks: Iterable[Hashable]) -> frozenset[Hashable]:
    """Models are the same if they share any of these. Unlike the key, `marks` survive a pickle."""
    return frozenset([_KEYS.setdefault(model, uuid.uuid4().hex), *marks])


def check_start(start: Any, identity: frozenset[Hashable]) -> None:
    remedy = "Give the Result of an earlier solve of this model, or leave `start` out."
    if not isinstance(start, Result | None):
        raise InputError(f"start is a {type(start).__name__}, not a Result. {remedy}")
    if start is not None and identity.isdisjoint(start._identity or ()):
        raise InputError(f"start is the Result of another model. {remedy}")


@contextmanager
def borrowed_record(model: Any, *, resume: bool) -> Iterator[Record]:
    """The model's record, or a fresh one. No other thread finds it while it is out.

    After an error it may be half changed, so it is not put back.
    """
    kept = _RECORDS.pop(model, None)
    record = kept if resume and kept is not None else Record()
    yield record
    _RECORDS[model] = record
