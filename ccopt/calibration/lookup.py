"""Finding a user's chance constraint among the records of a solve."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ccopt.data.errors import InputError
from ccopt.program.chance import Chance

NAMES_SHOWN = 8


class UnknownConstraint(InputError, KeyError):
    """A result was asked about a constraint that was not in its model."""

    __str__ = InputError.__str__  # KeyError would put the message in quotes.


def positions_of(chances: Sequence[Chance], constraint: Any) -> list[int]:
    found = look_up(chances, constraint, int)
    return list(found.values()) if isinstance(found, dict) else [found]


def look_up(
    chances: Sequence[Chance],
    constraint: Any,
    entry: Callable[[int], Any],
    kind: str = "chance constraint",
) -> Any:
    """The `entry` of a constraint or its name; for an indexed constraint, a dict by index."""
    if isinstance(constraint, str):
        found = [j for j, chance in enumerate(chances) if chance.name == constraint]
        if len(found) > 1:
            raise UnknownConstraint(
                f"{len(found)} {kind}s are named {constraint!r}. Give the object itself."
            )
        if found:
            return entry(found[0])
    else:
        positions = {chance.key: j for j, chance in enumerate(chances)}
        key = getattr(constraint, "key", None)
        if isinstance(key, str) and key in positions:
            return entry(positions[key])
        if isinstance(key, Mapping) and (active := [i for i in key if key[i] in positions]):
            return {index: entry(positions[key[index]]) for index in active}
    names = ", ".join(repr(chance.name) for chance in chances[:NAMES_SHOWN]) or "none"
    name = getattr(constraint, "name", constraint)
    raise UnknownConstraint(
        f"{name() if callable(name) else name!r:.80} is not a {kind} of this "
        f"solve, which has {names}{', ...' if len(chances) > NAMES_SHOWN else ''}. Give the "
        "object that was in the model, or its name."
    )
