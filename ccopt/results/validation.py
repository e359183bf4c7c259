"""A solved constraint's failure rates on new samples, by the rows that the user wrote."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.ball import Wasserstein
from ccopt.data.samples import Samples
from ccopt.geometry.events import LinearEvent
from ccopt.postsolve.groups import group_positions
from ccopt.postsolve.validation import FailureRate, Validation, validate
from ccopt.program.chance import Chance, Grouping


@dataclass(frozen=True, repr=False)
class RowValidation(Validation):
    """For `joint=False`: the figures are those of the worst `row`, and each group's of its own.

    Attributes:
        any_row: How often at least one row fails, which the constraint does not limit.
    """

    row: str
    any_row: FailureRate

    def __repr__(self) -> str:
        return (
            f"Each row holds by itself. The worst of {len(self.by_row)} is {self.row}:\n"
            f"{super().__repr__()}"
        )

    def to_frame(self) -> Any:
        return super().to_frame().rename(index={"joint": "worst row"}, level="scope")


def validate_rows(
    chance: Chance, event: LinearEvent, observed: Samples, by: Any, **options: Any
) -> Validation:
    rows = chance.user_rows
    grouped = ByWrittenRow(event, rows) if len(rows.names) < chance.size else event
    if chance.parts is None:
        return validate(grouped, observed, by=by, **options)
    whole = validate(grouped, observed, **options)
    names, by_group = list(whole.by_row), {}
    if by is not None:
        groups = group_positions(by, observed)
        failing = (observed.masses * (slacks < 0) for slacks, _ in grouped.row_slacks(observed))
        masses = [[own[members].sum() for members in groups.values()] for own in failing]
        worst = dict(zip(groups, np.argmax(masses, axis=0).tolist(), strict=True))
        rates = {
            k: validate(part_of(event, chance, k), observed, by=by, **options)
            for k in set(worst.values())
        }
        by_group = {g: rates[k].by_group[g] for g, k in worst.items() if g in rates[k].by_group}
    row = max(names, key=lambda name: whole.by_row[name].rate)
    any_row = FailureRate(*(getattr(whole, field.name) for field in fields(FailureRate)))
    figures = vars(whole.by_row[row])
    return RowValidation(
        **figures, by_row=whole.by_row, by_group=by_group, row=row, any_row=any_row
    )


def part_of(event: LinearEvent, chance: Chance, k: int) -> LinearEvent:
    span = chance.spans[k]
    names = event.names[span]
    return LinearEvent(event.A[span], event.b[span], names=names, fitted_to=event.fitted_to)


class ByWrittenRow(LinearEvent):
    """An event that reports the pieces of a maximum as one row."""

    def __init__(self, event: LinearEvent, rows: Grouping) -> None:
        super().__init__(event.A, event.b, fitted_to=event.fitted_to)
        self._names, self._of_row = rows.names, rows.of_row

    def nearest(self, samples: Samples, ball: Wasserstein, which: Ints) -> Ints:
        return self._of_row[super().nearest(samples, ball, which)]

    def project(self, samples: Samples, ball: Wasserstein, which: Ints, lengths: Floats) -> Floats:
        pieces = LinearEvent(self.A, self.b, fitted_to=self.fitted_to)
        return pieces.project(samples, ball, which, lengths)

    def row_slacks(self, samples: Samples) -> Iterator[tuple[Floats, float]]:
        pieces = super().row_slacks(samples)
        for count in np.bincount(self._of_row).tolist():
            slacks, lengths = zip(*islice(pieces, count), strict=True)
            yield np.min(slacks, axis=0), max(lengths)
