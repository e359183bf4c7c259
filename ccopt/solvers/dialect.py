"""How a named solver spells its options, and how ours join the user's."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ccopt.solvers.interface import Request

Options = dict[str, Any]


@dataclass(frozen=True)
class Dialect:
    """One interface of one solver. An option's name is its spellings, joined by "|"."""

    seconds: str = ""
    gap: str = ""
    group: str = ""  # The option whose dict holds ours, if any.
    ticks: Callable[[float], float] = float  # Seconds in the solver's own unit.
    defaults: Options = field(default_factory=dict)  # Ours, where the solver's own are too rough.
    strict: Options = field(default_factory=dict)  # More of those, for a strict `Request`.
    retries: tuple[Options, ...] = ()  # More, to try in turn where it stalls on its harder cones.
    serial: Options = field(default_factory=dict)  # Spares a continuous model a pool of threads.
    # For a solver that reports no bound: the absolute gap that its "optimal" leaves.
    absolute_gap: float | None = None

    def options(self, own: Options, request: Request, integer: bool) -> Options:
        """A copy of the user's options, with ours where they set none. The shorter time holds."""
        options = {k: dict(v) if isinstance(v, dict) else v for k, v in own.items()}
        target = options.setdefault(self.group, {}) if self.group else options
        ours = self.defaults | (self.strict if request.strict else {})
        if self.is_serial(own, integer):
            ours |= self.serial
        if self.gap and integer:
            # A bound that is worked out from the gap must leave room for the absolute one.
            ours[self.gap] = float(request.gap) / (1 if self.absolute_gap is None else 2)
        if self.seconds and request.seconds < math.inf:
            ticks = ours[self.seconds] = self.ticks(request.seconds)
            for holder, key in _find(options, self.seconds):
                if not 0 < float(holder[key]) <= ticks:
                    holder[key] = ticks
        for name, value in ours.items():
            if not any(_find(own, name)):
                target[name.split("|")[0]] = value
        return options

    def is_serial(self, own: Options, integer: bool) -> bool:
        """The user's options may choose a method that does use threads."""
        return bool(self.serial) and not (integer or own)

    def gap_in(self, options: Options) -> float:
        return max((float(holder[key]) for holder, key in _find(options, self.gap)), default=0.0)

    def sets_only_gap(self, own: Options) -> bool:
        """Whether the user has left every other tolerance and limit as we know it."""
        return len(list(_find(own, self.gap))) == len(list(_entries(own)))


def _entries(options: Options) -> Iterator[tuple[Options, str]]:
    """Each option's dict and key, within groups too."""
    for key, value in options.items():
        if isinstance(value, dict):
            yield from _entries(value)
        else:
            yield options, key


def _find(options: Options, name: str) -> Iterator[tuple[Options, str]]:
    spellings = name.lower().split("|")
    return ((holder, key) for holder, key in _entries(options) if str(key).lower() in spellings)
