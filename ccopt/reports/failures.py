"""How often limits fail, and what that shows of the risk that they were allowed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from ccopt.postsolve import intervals
from ccopt.postsolve.validation import Validation
from ccopt.reports.formats import number, percent, quoted


class Tested(StrEnum):
    """On which samples a figure was measured."""

    HELD_OUT = "held out"
    CROSS_FITTED = "cross-fitted"  # Not of this decision, but of those fitted in the same way.
    IN_SAMPLE = "in-sample"


@dataclass(frozen=True)
class Failure:
    """How often some limits fail, and by how much when they do.

    Attributes:
        name: The subject of a sentence, such as "Some reserve or line limit".
        allowed: The risk that was asked for, if any was for these limits together.
        upper, lower: A one-sided bound on the rate at `confidence`, and its interval's lower end.
        mean_excess, max_excess: Among the samples that fail. None if none does.
        excess_on: Where those two come from, which may not be where the rate does.
        row: The one with the largest excess.
    """

    name: str
    allowed: float | None
    rate: float
    tested_on: Tested
    count: int | None
    upper: float | None = None
    confidence: float | None = None
    mean_excess: float | None = None
    max_excess: float | None = None
    excess_on: Tested = Tested.IN_SAMPLE
    row: str | None = None
    unit: str = ""
    lower: float | None = None

    @classmethod
    def of(
        cls,
        name: str,
        allowed: float | None,
        found: Validation,
        *,
        held_out: bool,
        unit: str = "",
        among: int = 1,
    ) -> "Failure":
        """From what `validate` found, on new samples or on those of the fit.

        `among` counts the rates that were tested beside it. The worst of many is high by chance,
        so they share the confidence of `lower`.
        """
        on = Tested.HELD_OUT if held_out else Tested.IN_SAMPLE
        rows, row = found.by_row, getattr(found, "row", None)
        lower = None
        if held_out and found.n:
            among *= 1 if row is None else max(len(rows), 1)
            level = 1 - (1 - found.confidence) / (2 * among)
            lower = min(intervals.lower_bound(found.unseen_rate, found.n, level), found.rate)
        if row is None and found.failures and len(rows) > 1:
            row = max(rows, key=lambda key: rows[key].max_excess)
        return cls(
            name,
            allowed,
            found.rate,
            on,
            found.count,
            upper=found.upper_bound if held_out else None,
            confidence=found.confidence if held_out else None,
            mean_excess=found.mean_excess if found.failures else None,
            max_excess=found.max_excess if found.failures else None,
            excess_on=on,
            row=row,
            unit=unit,
            lower=lower,
        )

    @property
    def is_excessive(self) -> bool:
        return self.allowed is not None and bool(self.rate > self.allowed + 1e-9)

    @property
    def refutes(self) -> bool:
        """Whether new samples fail more often than is allowed, beyond what chance explains."""
        return self.is_excessive and (self.lower or 0) > (self.allowed or 0)

    @property
    def finding(self) -> str:
        """The rate, and how it compares with the target."""
        rate, count = percent(self.rate), "the" if self.count is None else f"{self.count:,}"
        text = {
            Tested.HELD_OUT: f"failed on {rate} of {count} samples that the decision had not seen",
            Tested.CROSS_FITTED: f"is expected to fail {rate} of the time, as measured on samples "
            "that were held out in turn from decisions made in the same way",
            Tested.IN_SAMPLE: f"fails on {rate} of the {count} samples that the decision was "
            "fitted to. That figure is in-sample, and tends to be too low",
        }[self.tested_on]
        if self.upper is not None:
            text += (
                f" (at most {percent(self.upper)}, with {percent(self.confidence, 6)} confidence)"
            )
        return f"{self.name[:1].upper()}{self.name[1:]} {text}.{self._comparison()}"

    def _comparison(self) -> str:
        if self.allowed is None:
            return ""
        allowed = f"the {percent(self.allowed)} allowed"
        if self.is_excessive:
            by = "more" if self.refutes else "no more"
            luck = f", by {by} than chance could explain" * (self.lower is not None)
            return f" That is above {allowed}{luck}."
        if self.upper is not None and self.upper > self.allowed + 1e-9:
            return (
                f" The estimate is within {allowed}, but these samples do not show that the true "
                "rate is."
            )
        return f" {'In-sample, it' if self.upper is None else 'It'} is within {allowed}."

    def amount(self, excess: float | None) -> str:
        return f"{number(excess, 3)} {self.unit}".rstrip()

    def __str__(self) -> str:
        if self.max_excess is None:
            return self.finding + " No sample shows how large a failure would be."
        where = " in-sample" * (self.excess_on is not self.tested_on)
        row = f" ({quoted(self.row, 60)})" if self.row else ""
        return self.finding + (
            f" Failures{where} miss the limit by {self.amount(self.mean_excess)} on average, and "
            f"by {self.amount(self.max_excess)} at worst{row}"
            f"{'' if self.unit else ', in that limit’s own units'}."
        )


def ranked(failures: Iterable[Failure]) -> list[Failure]:
    """Those that refute come first, then the nearest to their targets, and those without last."""

    def place(f: Failure) -> tuple[bool, bool, float]:
        return not f.refutes, not f.is_excessive, -f.rate / f.allowed if f.allowed else 1 - f.rate

    return sorted(failures, key=place)


def at_size(found: Validation, n: float) -> Validation:
    """The same rate, from samples that are worth `n` independent ones."""
    return replace(found, n=n, interval=intervals.interval(found.rate, n, found.confidence))
