"""The page for whoever signs: the decision, its cost, its failures, and what they rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from ccopt.postsolve.validation import Validation
from ccopt.reports.blocks import Block, Facts, Fields, Paragraph, Section, Table
from ccopt.reports.formats import number, percent, shorten
from ccopt.reports.gaps import Gap, long_gaps
from ccopt.reports.provenance import Input, check_unseen, input_files, running_script, version
from ccopt.reports.records import Baseline

__all__ = [
    "Baseline",
    "Failure",
    "FirstPage",
    "Input",
    "Tested",
    "check_unseen",
    "input_files",
    "long_gaps",
]

_FILES_SHOWN = 12
_SENTENCES = 2  # More failures than these go in a table.
_FAILURES_SHOWN, _GAPS_SHOWN, DOUBTS_SHOWN = 3, 3, 2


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
        cls, name: str, allowed: float | None, found: Validation, *, held_out: bool, unit: str = ""
    ) -> "Failure":
        """From what `validate` found, on new samples or on those of the fit."""
        on = Tested.HELD_OUT if held_out else Tested.IN_SAMPLE
        bound = (found.upper_bound, found.confidence) if held_out else (None, None)
        excess = (found.mean_excess, found.max_excess) if found.failures else (None, None)
        rows, row = found.by_row, getattr(found, "row", None)
        if row is None and found.failures and len(rows) > 1:
            row = max(rows, key=lambda key: rows[key].max_excess)
        figures: Any = (*bound, *excess, on, row, unit, found.interval[0] if held_out else None)
        return cls(name, allowed, found.rate, on, found.count, *figures)

    @property
    def is_excessive(self) -> bool:
        return self.allowed is not None and bool(self.rate > self.allowed + 1e-9)

    def amount(self, excess: float | None) -> str:
        return f"{number(excess, 3)} {self.unit}".rstrip()

    def __str__(self) -> str:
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
        text = f"{self.name[:1].upper()}{self.name[1:]} {text}."
        if self.allowed is not None:
            verdict = "That is above the" if self.is_excessive else "It is within the"
            is_close = self.is_excessive and self.lower is not None and self.lower <= self.allowed
            luck = ", by no more than chance could explain" * bool(is_close)
            text += f" {verdict} {percent(self.allowed)} allowed{luck}."
        if self.max_excess is None:
            return text + " No sample shows how large a failure would be."
        where = " in-sample" * (self.excess_on is not self.tested_on)
        row = f" (“{shorten(self.row, 60)}”)" if self.row else ""
        return text + (
            f" Failures{where} miss the limit by {self.amount(self.mean_excess)} on average, and "
            f"by {self.amount(self.max_excess)} at worst{row}"
            f"{'' if self.unit else ', in that limit’s own units'}."
        )


@dataclass(frozen=True)
class FirstPage:
    """`dataclasses.replace` changes any part. An empty part is left off the page.

    Attributes:
        alerts: What must not be overlooked. They come first.
        decision: A few short blocks.
        objective, maximize, unit: What the decision costs or gains, and in what.
        proved, measured, leaves_out: Sentences.
        doubts: What the data put in doubt. The page has room for the first two.
        gaps: None where the data have no times.
    """

    alerts: Sequence[str] = ()
    decision: Sequence[Block] = ()
    objective: float | None = None
    maximize: bool = False
    unit: str = ""
    baseline: Baseline | None = None
    failures: Sequence[Failure] = ()
    proved: Sequence[str] = ()
    measured: Sequence[str] = ()
    doubts: Sequence[str] = ()
    version: str = field(default_factory=version)
    command: str = field(default_factory=running_script)
    inputs: Sequence[Input] = ()
    gaps: Sequence[Gap] | None = None
    leaves_out: Sequence[str] = ()

    @property
    def extra_cost(self) -> float | None:
        """How much worse the objective is than the deterministic one."""
        return self._over(None if self.baseline is None else self.baseline.objective)

    def sections(self) -> list[Section]:
        doubts, rest = self.doubts[:DOUBTS_SHOWN], len(self.doubts) - DOUBTS_SHOWN
        doubts = [*doubts, *[f"The end of the report has {rest:,} more."] * (rest > 0)]
        claims = [("Proved", self.proved), ("Only measured", self.measured), ("In doubt", doubts)]
        parts: dict[str, Sequence[Block]] = {
            "In brief": [*(Paragraph(text, "warning") for text in self.alerts), *self._facts()],
            "The decision": self.decision,
            "What it costs": self._cost(),
            "How often it fails, and by how much": self._failures(),
            "What is proved": _fields([(label, " ".join(texts)) for label, texts in claims]),
        }
        sections = [Section(title, own, is_first_page=True) for title, own in parts.items() if own]
        record = Section("For the record", self._record(), is_first_page=True)
        return [*sections, replace(record, is_signed=bool(self.decision or self.proved))]

    def data(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "decision"}
        return kept | {"extra_cost": self.extra_cost}

    def _over(self, other: float | None) -> float | None:
        if self.objective is None or other is None:
            return None
        extra = (self.objective - other) * (-1 if self.maximize else 1)
        return 0.0 if abs(extra) <= 1e-7 * abs(other) else extra

    def _money(self, value: float | None, digits: int = 6) -> str:
        return f"{number(value, digits)} {self.unit}".rstrip()

    def _ranked(self) -> list[Failure]:
        """Those nearest to what they are allowed come first, and those without a target last."""
        return sorted(self.failures, key=lambda f: -f.rate / f.allowed if f.allowed else 1 - f.rate)

    def _facts(self) -> list[Block]:
        facts = []
        if self.objective is not None:
            label = "Objective" if self.maximize or not self.unit else "Cost"
            note = self.unit or ("maximised" if self.maximize else "minimised")
            facts.append((label, number(self.objective, 6), note))
            if (base := self.baseline) is not None:
                label, extra = (
                    f"{'Below' if self.maximize else 'Above'} deterministic",
                    self.extra_cost,
                )
                note = "unavailable" if extra is None else self.unit
                if extra is not None and base.objective:
                    share = f"{percent(extra / abs(base.objective))} of {number(base.objective, 6)}"
                    note = ", ".join(filter(None, [note, share]))
                least = "≥ " * (extra is not None and not base.is_optimal)
                facts.append((label, least + number(extra), note))
        for worst in self._ranked()[:1]:
            allowed = "" if worst.allowed is None else f"; {percent(worst.allowed)} allowed"
            facts.append(("Failure rate", percent(worst.rate), f"{worst.tested_on}{allowed}"))
            # Limits that fail together miss by more than the riskiest alone. A unit compares them.
            alike = [f for f in self.failures if f.unit == worst.unit] if worst.unit else [worst]
            if (large := max(alike, key=lambda f: f.max_excess or 0)).max_excess is not None:
                note = f"on average, {large.excess_on}; {number(large.max_excess, 3)} at worst"
                facts.append(("Size of a failure", large.amount(large.mean_excess), note))
        return [Facts(facts)] if facts else []

    def _cost(self) -> list[Block]:
        if self.objective is None or (base := self.baseline) is None:
            return []
        text = f"Deterministic here means {base.definition}."
        if (extra := self.extra_cost) is None:
            return [Paragraph(f"{text} The comparison is unavailable: {base.reason}.")]
        change = f"is {self._money(abs(extra), 4)} {'worse' if extra > 0 else 'better'}"
        text += (
            f" Its {'optimum' if base.is_optimal else 'best objective that was found'} is "
            f"{self._money(base.objective)}, and this decision’s {self._money(self.objective)} "
            f"{change if extra else 'is the same'}."
        )
        if not base.is_optimal:
            most = self._over(base.bound)
            text += " That solve was not finished, so the true extra cost may be larger"
            text += "." if most is None else f", up to {self._money(most, 4)}."
        return [Paragraph(text)]

    def _failures(self) -> list[Block]:
        ranked = self._ranked()
        told = ranked if len(ranked) <= _SENTENCES else ranked[:1]
        blocks: list[Block] = [
            Paragraph(str(each), "warning" if each.is_excessive else "plain") for each in told
        ]
        if others := ranked[len(told) :]:
            rows = [
                (
                    *(shorten(f.name, 50), percent(f.allowed), percent(f.rate), str(f.tested_on)),
                    *(
                        None if size is None else f.amount(size)
                        for size in (f.mean_excess, f.max_excess)
                    ),
                )
                for f in others[:_FAILURES_SHOWN]
            ]
            caption = f"The next {len(rows)} of {len(others):,} others" * (len(others) > len(rows))
            columns = ("Limits", "Allowed", "Fail", "Measured", "Mean excess", "Largest")
            blocks.append(Table(caption, columns, rows))
        return blocks

    def _record(self) -> list[Block]:
        shown = [each for each in self.inputs if each.is_file]
        if len(shown) > _FILES_SHOWN:
            rest = shown[_FILES_SHOWN - 1 :]
            shown[-len(rest) :] = [Input.of_several(rest, "more files, listed in the JSON format")]
        shown += [each for each in self.inputs if not each.is_file]
        inputs = [f"{each.sha256 or 'no hash, as it is a pipe'}  {each.name}" for each in shown]
        items = [
            ("Version", f"ccopt {self.version}"),
            ("Command", self.command),
            ("Inputs, with SHA-256", inputs),
            ("Gaps in the data", self._gaps()),
            ("Left out", " ".join(self.leaves_out)),
        ]
        return _fields(items)

    def _gaps(self) -> str:
        if self.gaps is None:
            has_samples = any(not each.is_file for each in self.inputs)
            return "Not known, since the samples carry no times." * has_samples
        if not self.gaps:
            return "No long ones."
        gaps, is_mixed = (
            sorted(self.gaps, key=lambda g: -g.hours),
            len({g.source for g in self.gaps}) > 1,
        )
        shown = [f"{gap}{f' ({gap.source})' * is_mixed}" for gap in gaps[:_GAPS_SHOWN]]
        rest = len(gaps) - len(shown)
        return f"No samples for {'; '.join(shown)}{f'; and {rest:,} more' * (rest > 0)}."


def _fields(items: Sequence[tuple[str, Any]]) -> list[Block]:
    kept = [(label, value) for label, value in items if value]
    return [Fields(kept)] if kept else []
