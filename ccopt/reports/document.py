"""A report, and its three formats."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from ccopt.data.files import write_whole
from ccopt.reports.blocks import (
    Block,
    Facts,
    Fields,
    Figure,
    Links,
    Mark,
    Network,
    Paragraph,
    Section,
    Series,
    Table,
)
from ccopt.reports.text import render_text

__all__ = [
    "Document",
    "Facts",
    "Fields",
    "Figure",
    "Links",
    "Mark",
    "Network",
    "Paragraph",
    "Section",
    "Series",
    "Table",
]


@dataclass(frozen=True, repr=False)
class Document:
    """Sections for people to read, and `data`: the same findings for programs.

    `data` is as the JSON has it, in dicts and lists, except that an infinity stays a number.
    """

    title: str
    sections: Sequence[Section]
    data: Mapping[str, Any] = field(default_factory=dict)
    subtitle: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", _plain(self.data, float))

    def html(self) -> str:
        """One page that loads nothing and runs no script."""
        from ccopt.reports.page import render_page  # Only this format needs matplotlib.

        return render_page(self.title, self.subtitle, self.sections)

    def text(self) -> str:
        return render_text(self.title, self.subtitle, self.sections)

    def json(self) -> str:
        """Strict JSON: NaN becomes null, and an infinity the string "inf" or "-inf"."""
        whole = {**self.data, "title": self.title, "subtitle": self.subtitle}
        return json.dumps(
            _plain(whole | {"sections": self.sections}, str), indent=2, allow_nan=False
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write HTML, or text or JSON for a .txt or .json name: all of it, or nothing."""
        target = Path(path).expanduser()
        render = {".txt": self.text, ".json": self.json}.get(target.suffix.lower(), self.html)
        write_whole(target, render() + "\n", "the report")
        return target

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe title="{escape(self.title)}" srcdoc="{escape(self.html())}" '
            'style="width:100%;height:46rem;border:1px solid #d5dae1;resize:vertical"></iframe>'
        )


def _plain(value: Any, infinite: type) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return None if math.isnan(value) else value if math.isfinite(value) else infinite(value)
    if value is None or isinstance(value, str | int):
        return value
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _plain(getattr(value, f.name), infinite) for f in dataclasses.fields(value)
        }
        is_block = isinstance(value, Block)
        return {"type": type(value).__name__.lower(), **fields} if is_block else fields
    if isinstance(value, Mapping):
        return {str(key): _plain(item, infinite) for key, item in value.items()}
    return [_plain(item, infinite) for item in value] if hasattr(value, "__iter__") else str(value)
