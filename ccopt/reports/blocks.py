"""What a report is made of. Every string is plain text, and stays so in each format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Numbers = Any  # A sequence or an array.


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Literal["plain", "good", "warning"] = "plain"


@dataclass(frozen=True)
class Facts:
    """Headline figures, each as a label, a value and a note."""

    items: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Table:
    """Cells are strings, numbers or None."""

    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def from_frame(cls, caption: str, frame: Any) -> "Table":
        """A DataFrame, with its index as the first column."""
        columns = [str(frame.index.name or ""), *map(str, frame.columns)]
        return cls(caption, columns, [(str(key), *row) for key, *row in frame.itertuples()])


@dataclass(frozen=True, eq=False)
class Series:
    """Strings in `x` are categories. `low` and `high` give a line a band, and others whiskers."""

    label: str
    x: Numbers
    y: Numbers
    style: Literal["line", "dashed", "points", "bars"] = "line"
    low: Numbers | None = None
    high: Numbers | None = None

    @property
    def is_categorical(self) -> bool:
        return len(self.x) > 0 and isinstance(next(iter(self.x)), str)


@dataclass(frozen=True)
class Mark:
    """A reference line at a value of one axis."""

    label: str
    axis: Literal["x", "y"]
    value: float


@dataclass(frozen=True)
class Figure:
    """A plot. The caption carries its finding, since the text format has no pictures."""

    title: str
    caption: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    marks: Sequence[Mark] = ()
    log_x: bool = False
    log_y: bool = False
    percent: Literal["", "x", "y"] = ""  # The axis whose fractions are shown as percentages.


Block = Paragraph | Facts | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
