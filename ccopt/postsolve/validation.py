"""How often an event fails on samples that the decision has not seen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.ball import check_probability
from ccopt.data.samples import as_samples
from ccopt.geometry.events import Event, check_event
from ccopt.postsolve import intervals
from ccopt.postsolve.groups import group_positions, split_off_labels
from ccopt.postsolve.observations import Observations, copied_from, seen_by

LINES_SHOWN = 12


@dataclass(frozen=True, repr=False)
class FailureRate:
    """A failure rate with its Clopper-Pearson interval, at the effective sample size.

    Attributes:
        rate: The mass of the samples that fail.
        interval: Two-sided, at `confidence`.
        failures: How many of the `count` samples fail.
        n: The effective sample size.
        mean_excess, max_excess: By how much the failing samples break their worst row, in that
            row's units. 0 if none fails.
        longest_run: The most consecutive samples that fail.
        seen: How many of the samples the decision was fitted to. They say nothing of new ones.
        unseen_rate: The rate among the others, on which the bounds rest. NaN if there are none.
    """

    rate: float
    interval: tuple[float, float]
    confidence: float
    failures: int
    count: int
    n: float
    mean_excess: float
    max_excess: float
    longest_run: int
    seen: int
    unseen_rate: float

    @property
    def upper_bound(self) -> float:
        """The one-sided bound at `confidence`, to hold against a promised risk."""
        if not self.n:
            return 1.0
        return max(intervals.upper_bound(self.unseen_rate, self.n, self.confidence), self.rate)

    def __repr__(self) -> str:
        (low, high), text = (
            self.interval,
            f"{100 * self.rate:.3g}% ({self.failures} of {self.count})",
        )
        if not self.n:
            return f"{text}, in-sample"
        return f"{text}, {100 * self.confidence:g}% interval [{100 * low:.3g}%, {100 * high:.3g}%]"


@dataclass(frozen=True, repr=False)
class Validation(FailureRate):
    """The joint failure rate, and the same by row and by group. Each interval stands alone."""

    by_row: Mapping[str, FailureRate]
    by_group: Mapping[Any, FailureRate]

    def __repr__(self) -> str:
        lines = [f"Failure rate {super().__repr__()}"]
        if not self.n:
            lines.append(
                "The decision was fitted to these samples, so they bound nothing: the rate on new "
                "ones tends to be higher"
            )
        elif self.seen:
            lines.append(
                f"The decision was fitted to {self.seen} of these samples. The interval rests on "
                f"the others, of which {100 * self.unseen_rate:.3g}% fail"
            )
        if 0 < self.n < self.count - self.seen:
            lines.append(
                f"Effective sample size {self.n:.0f}, for copies, autocorrelation and weights"
            )
        if self.failures:
            lines.append(
                f"Excess {self.mean_excess:.4g} on average and {self.max_excess:.4g} at most; "
                f"longest run {self.longest_run}"
            )
        if len(self.by_row) > 1:
            lines += _section("By row", self.by_row)
        if self.by_group:
            lines += _section("By group", self.by_group)
        return "\n".join(lines)

    def to_frame(self) -> Any:
        """A DataFrame with one line for the whole, each row and each group."""
        import pandas as pd

        rates: dict[tuple[str, Any], FailureRate] = {("joint", "all"): self}
        rates |= {("row", name): rate for name, rate in self.by_row.items()}
        rates |= {("group", name): rate for name, rate in self.by_group.items()}
        fields = ("failures", "count", "n", "mean_excess", "max_excess", "longest_run")
        return pd.DataFrame(
            [(r.rate, *r.interval, *(getattr(r, f) for f in fields)) for r in rates.values()],
            pd.MultiIndex.from_tuples(list(rates), names=["scope", "name"]),
            ["rate", "low", "high", *fields],
        )


def validate(
    event: Event,
    samples: Any,
    *,
    by: Any = None,
    confidence: float = 0.95,
    weights: Any = None,
    independent: bool = False,
) -> Validation:
    """The failure rate of an event on new samples: jointly, by row and by group.

    All samples count in the rates. In the bounds, copies of an observation count once, and samples
    that the event's decision was fitted to do not count.

    Args:
        event: The safe set.
        samples: In time order, if they have one. Rows are samples.
        by: One label per sample; the name of a DataFrame's column, index level or attribute of its
            index, such as "month"; or a function of the index.
        confidence: Of the intervals.
        weights: One per sample; equal by default.
        independent: Whether the samples are known to be independent, whatever their order and
            their repeats suggest.
    """
    event, confidence = check_event(event), check_probability(confidence, "confidence")
    data, by = split_off_labels(samples, by)
    observed = as_samples(data, weights)
    groups = {} if by is None else group_positions(by, observed)
    origin = None if independent else copied_from(event, observed)
    seen = seen_by(event, observed, independent)
    tally = _Tally(observed.count, observed.weights, confidence, independent, origin, seen)
    distances, worst = np.full(observed.count, math.inf), np.full(observed.count, math.inf)
    by_row = {}
    for name, (slack, length) in zip(event.names, event.row_slacks(observed), strict=True):
        np.minimum(worst, slack, out=worst)
        if not independent:
            reach = slack / length if length else np.where(slack < 0, -math.inf, math.inf)
            np.minimum(distances, reach, out=distances)
        if len(places := tally.failures(slack)):
            by_row[name] = tally.rate(slack, places, tally.time(slack))
    time = tally.time(distances)
    if spared := [name for name in event.names if name not in by_row]:
        by_row |= dict.fromkeys(spared, tally.rate(worst, np.zeros(0, dtype=np.intp), time))
    return Validation(
        **vars(tally.rate(worst, tally.failures(worst), time)),
        by_row={name: by_row[name] for name in event.names},
        by_group={
            label: tally.group(members, worst, distances, time)
            for label, members in groups.items()
            if observed.masses[members].any()
        },
    )


@dataclass(frozen=True)
class _Tally:
    """Turns slacks into failure rates. Samples of weight 0 are not counted."""

    count: int
    weights: Floats | None
    confidence: float
    independent: bool
    origin: Ints | None  # Of each sample, where some are copies.
    seen: Mask | None

    @cached_property
    def _evidence(self) -> Observations:
        return Observations.of(self.origin, self.weights, self.seen)

    @cached_property
    def _size(self) -> float:
        rows, weights = self._evidence.rows, self._evidence.weights
        return intervals.kish_size(self.count if isinstance(rows, slice) else len(rows), weights)

    def time(self, distances: Floats) -> float:
        """The integrated autocorrelation time: how many samples are worth one independent one."""
        if self.independent or not self._size:
            return 1.0
        own = self._evidence
        return self._size / intervals.effective_sample_size(distances[own.rows], own.weights)

    def failures(self, slack: Floats) -> Ints:
        places = (slack < 0).nonzero()[0]
        return places if self.weights is None else places[self.weights[places] > 0]

    def rate(
        self, slack: Floats, places: Ints, time: float, positions: Ints | None = None
    ) -> FailureRate:
        """`places` are the slack's `failures`. `positions` place a group's samples among all."""
        n, failing, count = max(self._size / time, 1.0), slack[places], self.count
        if self.weights is None:
            rate, mean = len(places) / count, failing.sum() / max(len(places), 1)
        else:
            count, masses = int(np.count_nonzero(self.weights)), self.weights[places]
            rate = intervals.share(np.bincount(places, minlength=self.count) > 0, self.weights)
            mean = masses @ failing / (masses.sum() or 1.0)
        seen, unseen_rate = 0, rate
        if self.seen is not None:
            seen = int(
                np.count_nonzero(self.seen if self.weights is None else self.weights[self.seen])
            )
            fails, weights = slack[self._evidence.rows] < 0, self._evidence.weights
            n, unseen_rate = (n, intervals.share(fails, weights)) if len(fails) else (0.0, math.nan)
        low, high = intervals.interval(unseen_rate, n, self.confidence) if n else (0.0, 1.0)
        return FailureRate(
            rate=rate,
            interval=(min(low, rate), max(high, rate)),
            confidence=self.confidence,
            failures=len(places),
            count=count,
            n=n,
            mean_excess=0.0 - float(mean),
            max_excess=-float(failing[failing.argmin()]) if len(places) else 0.0,
            longest_run=_longest_run(places if positions is None else positions[places]),
            seen=seen,
            unseen_rate=unseen_rate,
        )

    def group(self, members: Ints, slack: Floats, distances: Floats, time: float) -> FailureRate:
        parts: list[Any] = [self.weights, self.origin, self.seen]
        weights, origin, seen = (None if part is None else part[members] for part in parts)
        tally = _Tally(len(members), weights, self.confidence, self.independent, origin, seen)
        # A short stretch hides its own autocorrelation, so it inherits that of the whole series
        # as far as its samples are neighbours.
        inherited = 1 + (time - 1) * np.count_nonzero(np.diff(members) == 1) / len(members)
        own, time = slack[members], max(tally.time(distances[members]), inherited)
        return tally.rate(own, tally.failures(own), time, members)


def _longest_run(places: Ints) -> int:
    """The length of the longest run of consecutive numbers."""
    ranks = np.arange(len(places))
    runs = places - ranks  # Constant along a run.
    lengths = runs.searchsorted(runs, "right") - ranks
    return int(lengths[lengths.argmax()]) if len(places) else 0


def _section(title: str, rates: Mapping[Any, FailureRate]) -> list[str]:
    shown = list(rates)
    if len(shown) > LINES_SHOWN:
        shown = sorted(shown, key=lambda name: -rates[name].rate)[:LINES_SHOWN]
        title += f" (the worst {LINES_SHOWN} of {len(rates)})"
    width = max(len(str(name)) for name in shown)
    return [title, *(f"  {name!s:<{width}}  {rates[name]}" for name in shown)]
