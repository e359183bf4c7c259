"""CSV and TSV files. CleverCSV chooses among separators, and Beautiful Soup decodes."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from ccopt.data.errors import InputError
from ccopt.tables.grid import HEAD_ROWS, Grid, head_rows, transpose
from ccopt.tables.options import ReadOptions, check_shape

_ENCODINGS = ["utf-8", "windows-1252"]
_SNIFFED_CHARACTERS = 20_000
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;]*(?=\n)', re.IGNORECASE)  # Excel's hint, on line 1.
_NUMBERS_AND_SPACES = re.compile(r"\s*[-+.\deE]+( +[-+.\deE]+)+\s*")
_STARTS_WITH_VALUE = re.compile(r"""[\s",;]*[-+−]?[.,]?\d[-+\d.,:/ TZeE']*($|["\t;|,])""")
_HOLDS_NUMBER = re.compile(r'(^|[;\t|,])[ "]*[-+−]?\d[\d.]*[ "]*($|[;\t|,])')
_ONLY_DATE = re.compile(r"\d+([-./])\d+\1\d+[\d: ]*\s*")
_REMARK = re.compile(r'"?(#|[^\d;,\t|]+: )')
_COMMA_NUMBER = re.compile(r"\s*[-+−]?[\d.]+(,\d+)?([eE][-+]?\d+)?\s*")


def read_delimited(data: bytes, name: str, options: ReadOptions) -> Grid:
    named = [options.encoding] if options.encoding else []
    decoded = UnicodeDammit(data, known_definite_encodings=named, user_encodings=_ENCODINGS)
    text = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if "\0" in text:
        raise InputError(
            f"{name} is not a CSV, Excel or Parquet file that can be read. If it is text, save it "
            "as UTF-8 or name its encoding with --encoding."
        )
    sep = options.sep
    if hint := _SEP_LINE.match(text):
        sep, text = sep or hint[1], text[hint.end() :]
    sep = sep or _sniff(text, options)
    if sep == " ":
        text = re.sub(r"(?m)^(# )? *| +$", "", text)
    elif sep is None:  # In one column, "" is a missing value and not a blank row: keep its quotes.
        text = re.sub('(?m)^""$', '"' * 6, text)
    return _split(text, name, sep)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _sniff(text: str, options: ReadOptions) -> str | None:
    """The separator, or None for a single column."""
    first = islice(_lines(text[: 15 * _SNIFFED_CHARACTERS]), HEAD_ROWS)
    lines = [line for line in first if line.strip()]
    # Titles come first and follow no rule, so the later lines are the better witnesses.
    count = max(_SNIFFED_CHARACTERS // max(map(len, lines), default=1), 3)
    body = [
        line for line in lines if _HOLDS_NUMBER.search(line) and not _REMARK.match(line)
    ] or lines
    body = body[len(body) // 2 :][:count]
    sample = "".join(body)[: 5 * _SNIFFED_CHARACTERS]
    names = _names_line(lines).strip()
    candidates = [sep for sep in ";\t|," if _mostly([sep in line for line in body])]
    # A mark that the column names lack belongs to the numbers, as in 3,5 or 1 200.
    if len(candidates) > 1:
        words = "".join(line for line in lines if not _HOLDS_NUMBER.search(line))
        candidates = [sep for sep in candidates if sep in words] or candidates
    if not candidates:
        spaced = " " in names and _mostly([_NUMBERS_AND_SPACES.fullmatch(line) for line in body])
        return " " if spaced else "," if "," in names else None
    if candidates == [","] and _mostly([_COMMA_NUMBER.fullmatch(line) for line in body]):
        return "," if "," in names and options.decimal != "," else None
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv  # Slow to load, and most files leave one candidate.

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _mostly(votes: list[Any]) -> bool:
    return 2 * sum(map(bool, votes)) > len(votes)


def _names_line(lines: list[str]) -> str:
    """The last line of words before the first that starts with a number."""
    for before, line in pairwise(lines):
        if _STARTS_WITH_VALUE.match(line) and not _ONLY_DATE.fullmatch(line):
            return before
    return lines[0] if lines else ""


def _split(text: str, name: str, sep: str | None) -> Grid:
    records = _records(text, name, sep)
    head, width = [], 0
    for line, row in records:
        head.append((line, row))
        width = max(width, len(row))
        if len(head) >= head_rows(width):
            break
    check_shape(name, text.count("\n"), width)
    last_line = head[-1][0] + "".join(head[-1][1]).count("\n") if head else 0
    body = _regular_body("".join(text.split("\n", last_line)[last_line:]), sep, width)
    rest = [] if body else list(records)
    check_shape(name, len(head) + len(rest), max((len(row) for _, row in rest), default=0))
    columns = transpose([row for _, row in head + rest])
    lines = np.array([line for line, _ in head + rest], dtype=np.intp)
    if body:
        lines = np.append(lines, last_line + 1 + np.arange(len(body[0])))
        columns = [
            pa.concat_arrays([top, *low.chunks]) for top, low in zip(columns, body, strict=True)
        ]
    return Grid(columns, lines, [[cell.strip() for cell in row] for _, row in head], sep=sep)


def _records(text: str, name: str, sep: str | None) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    reader = csv.reader(_lines(text), delimiter=sep or "\x1f", skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and _swallowed_rows(row, sep):
                raise csv.Error
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {line}: a cell runs on over the rows below, or is too long. Close its "
            'quote ("), or give the separator with --sep.'
        ) from None


def _swallowed_rows(row: list[str], sep: str | None) -> bool:
    """Whether a cell of several lines holds whole rows of numbers, after a stray quote."""
    number = re.compile(r"\s*[-+]?\d[\d.,]*\s*")
    return any(
        line.count(sep or "\x1f") >= len(row) - 1 and any(map(number.fullmatch, line.split(sep)))
        for cell in row
        for line in cell.split("\n")[1:]
    )


def _regular_body(text: str, sep: str | None, width: int) -> list[Any]:
    """The columns of plain rows, one to a line, at Arrow's speed. Empty if they are not plain."""
    if not text or not width or not (sep or "").isascii() or ('"' in text and f'{sep} "' in text):
        return []
    names = [str(column) for column in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=sep or "\x1f", ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return []
    return table.columns if len(table) == text.count("\n") + (text[-1] != "\n") else []
