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
class Fields:
    """Labelled entries. Each is prose, or a list of lines that are set as they stand."""

    items: Sequence[tuple[str, str | Sequence[str]]]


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
    """Strings in `x` are categories. `low` and `high` give a line a band, and others whiskers.

    "stack" and "steps" hold each value for one unit of `x`, which must count from 0.
    """

    label: str
    x: Numbers
    y: Numbers
    style: Literal["line", "dashed", "points", "bars", "stack", "steps"] = "line"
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
    ticks: Sequence[str] = ()  # Names for x = 0, 1, ...
    is_wide: bool = False


@dataclass(frozen=True, eq=False)
class Links:
    """Edges of one kind, by their nodes' positions. The `notes` are written beside the first."""

    label: str
    starts: Numbers
    ends: Numbers
    style: Literal["plain", "dashed", "notice", "alert"] = "plain"
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Network:
    """A drawing of a graph. Without `positions`, it is laid out when it is drawn."""

    title: str
    caption: str
    nodes: Sequence[str]
    links: Sequence[Links]  # The later ones are drawn on top.
    marked: Sequence[tuple[str, Numbers]] = ()  # Kinds of nodes, each with its members.
    positions: Numbers | None = None


Block = Paragraph | Facts | Fields | Table | Figure | Network


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    is_first_page: bool = False
    is_signed: bool = False  # Whether a line for a signature follows it in print.
