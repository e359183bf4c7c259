"""A report for a terminal."""

import textwrap
from collections.abc import Sequence

from ccopt.reports.blocks import Block, Facts, Fields, Figure, Network, Paragraph, Section, Table
from ccopt.reports.formats import cell, is_numeric, printable

_WIDTH = 88


def render_text(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    parts = [f"{_heading(title, '=')}\n{_wrap(subtitle)}".rstrip()]
    for section in sections:
        parts += [_heading(section.title, "-"), *map(_block, section.blocks)]
    return "\n\n".join(parts)


def _heading(title: str, rule: str) -> str:
    return f"{printable(title)}\n{rule * min(len(title), _WIDTH)}"


def _wrap(text: str, first: str = "") -> str:
    return textwrap.fill(
        printable(text),
        max(_WIDTH, len(first) + 30),
        initial_indent=printable(first),
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            return _wrap(block.text, "! " if block.tone == "warning" else "")
        case Facts():
            width = max((len(label) for label, _, _ in block.items), default=0)
            return "\n".join(
                _wrap(f"{value}  ({note})" if note else value, f"  {label:<{width}}  ")
                for label, value, note in block.items
            )
        case Fields():
            width = max((len(label) for label, _ in block.items), default=0)
            return "\n".join(_field(label, value, width) for label, value in block.items)
        case Figure() | Network():
            return _wrap(f"{block.title}. {block.caption}")
        case Table():
            return _table(block)


def _field(label: str, value: str | Sequence[str], width: int) -> str:
    if isinstance(value, str):
        return _wrap(value, f"  {label:<{width}}  ")
    return "\n".join(map(printable, [f"  {label}", *(f"    {line}" for line in value)]))


def _table(table: Table) -> str:
    columns = []
    for position, name in enumerate(map(cell, table.columns)):
        cells = [cell(row[position]) for row in table.rows]
        width = max(map(len, [name, *cells]))
        align = str.rjust if is_numeric(cells) else str.ljust
        columns.append([align(text, width) for text in (name, "-" * width, *cells)])
    lines = [f"  {'  '.join(row)}".rstrip() for row in zip(*columns, strict=True)]
    return "\n".join(filter(None, [_wrap(table.caption), *lines]))
