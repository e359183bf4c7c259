"""The page for whoever signs: the decision, its cost, its failures, and what they rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ccopt.reports.blocks import Block, Facts, Fields, Paragraph, Section, Table
from ccopt.reports.failures import Failure, Tested, at_size, ranked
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
    "at_size",
    "check_unseen",
    "input_files",
    "long_gaps",
]

_FILES_SHOWN = 12
_SENTENCES = 2  # More failures than these go in a table.
_FAILURES_SHOWN, _GAPS_SHOWN, DOUBTS_SHOWN = 3, 3, 2
_DO_NOT_SIGN = "Do not sign: the held-out samples refute this decision."
_REMEDY = "Solve again with samples like the new ones, or with a wider safety margin."
_NOT_PROVED = "None of this bounds the true risk, which the held-out samples show to be too high."


@dataclass(frozen=True)
class FirstPage:
    """`dataclasses.replace` changes any part. An empty part is left off the page.

    Attributes:
        alerts: What must not be overlooked. They come first, after the page's own on
            `failures` that are above their targets.
        decision: A few short blocks.
        objective, maximize, unit: What the decision costs or gains, and in what.
        proved, measured, leaves_out: Sentences.
        assurance: What is proved of the true risk. `failures` that refute it take it off the page.
        doubts: What the data put in doubt. The page has room for the first two.
        headline: Figures that lead the brief, each as a label, a value and a note.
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
    assurance: str = ""
    headline: Sequence[tuple[str, str, str]] = ()

    @property
    def is_refuted(self) -> bool:
        return any(each.refutes for each in self.failures)

    @property
    def extra_cost(self) -> float | None:
        """How much worse the objective is than the deterministic one."""
        return self._over(None if self.baseline is None else self.baseline.objective)

    def sections(self) -> list[Section]:
        doubts, rest = self.doubts[:DOUBTS_SHOWN], len(self.doubts) - DOUBTS_SHOWN
        doubts = [*doubts, *[f"The end of the report has {rest:,} more."] * (rest > 0)]
        claims = [
            ("Proved", self._proved()),
            ("Only measured", self.measured),
            ("In doubt", doubts),
        ]
        parts: dict[str, Sequence[Block]] = {
            "In brief": [*(Paragraph(text, "warning") for text in self._alerts()), *self._facts()],
            "The decision": self.decision,
            "What it costs": self._cost(),
            "How often it fails, and by how much": self._failures(),
            "What is proved": _fields([(label, " ".join(texts)) for label, texts in claims]),
        }
        sections = [Section(title, own, is_first_page=True) for title, own in parts.items() if own]
        record = Section("For the record", self._record(), is_first_page=True)
        return [*sections, replace(record, is_signed=bool(self.decision or self.proved))]

    def data(self) -> dict[str, Any]:
        prose = ("decision", "assurance", "headline")
        kept = {k: value for k, value in vars(self).items() if k not in prose}
        return kept | {
            "alerts": self._alerts(),
            "proved": self._proved(),
            "refuted": self.is_refuted,
            "failures": [vars(each) | {"refutes": each.refutes} for each in self.failures],
            "extra_cost": self.extra_cost,
        }

    def _alerts(self) -> list[str]:
        if not (over := [each for each in ranked(self.failures) if each.is_excessive]):
            return [*self.alerts]
        text = over[0].finding
        if others := len(over) - 1:
            more = (
                "1 more is above its target" if others == 1 else f"{others:,} more are above theirs"
            )
            text += f" Of the other rates, {more}."
        return [f"{_DO_NOT_SIGN} {text} {_REMEDY}" if self.is_refuted else text, *self.alerts]

    def _proved(self) -> list[str]:
        return [*filter(None, [*self.proved, _NOT_PROVED if self.is_refuted else self.assurance])]

    def _over(self, other: float | None) -> float | None:
        if self.objective is None or other is None:
            return None
        extra = (self.objective - other) * (-1 if self.maximize else 1)
        return 0.0 if abs(extra) <= 1e-7 * abs(other) else extra  # A solver's tolerance.

    def _money(self, value: float | None, digits: int = 6) -> str:
        return f"{number(value, digits)} {self.unit}".rstrip()

    def _facts(self) -> list[Block]:
        facts = [*self.headline]
        if self.objective is not None:
            label = "Objective" if self.maximize or not self.unit else "Cost"
            note = self.unit or ("maximised" if self.maximize else "minimised")
            facts.append((label, number(self.objective, 6), note))
            if (base := self.baseline) is not None:
                label = f"{'Below' if self.maximize else 'Above'} deterministic"
                extra = self.extra_cost
                note = "unavailable" if extra is None else self.unit
                if extra is not None and base.objective:
                    share = f"{percent(extra / abs(base.objective))} of {number(base.objective, 6)}"
                    note = ", ".join(filter(None, [note, share]))
                least = "≥ " * (extra is not None and not base.is_optimal)
                facts.append((label, least + number(extra), note))
        for worst in ranked(self.failures)[:1]:
            allowed = "" if worst.allowed is None else f"; {percent(worst.allowed)} allowed"
            most = "" if worst.upper is None else f", at most {percent(worst.upper)}"
            facts.append(("Failure rate", percent(worst.rate), f"{worst.tested_on}{most}{allowed}"))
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
        failures = ranked(self.failures)
        told = failures if len(failures) <= _SENTENCES else failures[:1]
        blocks: list[Block] = [
            Paragraph(str(each), "warning" if each.is_excessive else "plain") for each in told
        ]
        if others := failures[len(told) :]:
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
            ("Command", [self.command] * bool(self.command)),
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
        gaps = sorted(self.gaps, key=lambda gap: -gap.hours)
        is_mixed = len({gap.source for gap in gaps}) > 1
        shown = [f"{gap}{f' ({gap.source})' * is_mixed}" for gap in gaps[:_GAPS_SHOWN]]
        rest = len(gaps) - len(shown)
        return f"No samples for {'; '.join(shown)}{f'; and {rest:,} more' * (rest > 0)}."


def _fields(items: Sequence[tuple[str, Any]]) -> list[Block]:
    kept = [(label, value) for label, value in items if value]
    return [Fields(kept)] if kept else []
