"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator
from itertools import compress, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import UnicodeDammit

from ccopt.data.errors import InputError

from .grid import HEAD_ROWS, ROWS, Grid, grid_of, matches, mostly, quote
from .numbers import WrittenNumbers
from .options import ReadOptions

# A line with a number after a space; and one with a number in a cell under any separator.
_SPACED = r".*[^\s,] +[-+]?\d[\d.,]*(e[-+]?\d+)?( .*)?"
_DATA = rf'(.*[;\t|,])?[ "]*[-+−]?\d[\d.]*(e[-+]?\d+)?[ "]*([;\t|,].*)?|{_SPACED}'
_NO_SEP = "\x1f"  # Stands for the separator of a file with one column.


def read_delimited(data: bytes, name: str, options: ReadOptions) -> Grid:
    named = [*filter(None, [options.encoding])]
    text = UnicodeDammit(data, named, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a") + "\n"
    if "\0" in text:
        raise InputError(
            f"{name} is not a CSV, Excel or Parquet file. If it is text, give its --encoding."
        )
    sep = options.sep
    if hint := re.match(r'(?i)"?sep=(.)"?[,;]*(?=\n)', text):  # Excel's hint.
        sep, text = sep or hint[1], text[hint.end() :]
    sep = sep or _sniff(text, name, options)
    if sep == " ":  # A comment stays one cell.
        text = re.sub(r"(?m)^ +| +$|^[#%].*", lambda s: s[0].strip().replace(" ", "\xa0"), text)
        names, *top = map(str.split, text.split("\n", 3)[:3])
        if re.match(r"[^#].*\n.*\d-\d\d-", text) and len(names) < max(map(len, top)):
            text = re.sub(r"(-\d\d) (\d\d:)", r"\1T\2", text)  # R does not quote its times.
    elif sep == _NO_SEP:  # In one column, "" is a missing value and not a blank row.
        text = re.sub('\n""(?=\n)', "\nNA", text)
    if _has_row_names(text, name, sep):
        text = f'""{sep}{text}'
    plain = pc.split_pattern([text], "\n").flatten()
    if sep == " " or not matches(plain, rf'(("[^"{re.escape(sep)}]*")?([^"]|$))*').all():
        lines, rows = zip(*_records(text, name, sep), strict=True)
        return grid_of(name, pa.array(rows, ROWS), lines, sep=sep)
    # No quoted cell holds a separator, so Arrow can split the lines, which is much faster.
    plain = pc.split_pattern(pc.replace_substring(plain, '"', ""), sep)
    return grid_of(name, plain, np.arange(len(plain)) + 1, sep=sep)


def _sniff(text: str, name: str, options: ReadOptions) -> str:
    """The separator. `csv.Sniffer` is misled by titles and by decimal commas."""
    lines = [*filter(str.strip, text[:300_000].split("\n")[:HEAD_ROWS])] or [" "]
    is_data = matches(lines, _DATA) & ~matches(lines, '"?[#%].*')
    # Titles come first and follow no rule, so only the later lines vote.
    body = [*compress(lines, is_data)] or lines
    body = body[len(body) // 2 :]
    seps = [sep for sep in ";\t|," if mostly([sep in line for line in body])]
    # A mark that the names lack belongs to the numbers, as in 3,5.
    seps = [sep for sep in seps if sep in "".join(compress(lines, ~is_data))] or seps
    if seps not in ([], [","]):
        return seps[0]
    written = WrittenNumbers(pa.array([line.strip() for line in lines]))
    first = int((written.is_number | (is_data & ~matches(lines, r".*\pL\pL.*"))).argmax())
    names = lines[max(first - 1, 0)].strip()
    if seps and mostly(written.valid[","][first:]):
        is_named = options.header_line or (first and not re.match("#[^,]*$", names))
        if not (is_named or options.decimal) and written.valid[","][is_data].all():
            raise InputError(
                f"{name}: {quote(body[0])} is ambiguous. Give --decimal comma or --sep comma."
            )
        return _NO_SEP if options.decimal == "," or (is_named and "," not in names) else ","
    is_grouped = mostly(written.is_number) and " " not in names  # As in 1 200.
    if mostly(matches(body, _SPACED)) and not is_grouped and not (seps and "," in names):
        return " "
    return "," if seps or re.match("[^#].*,", names) else _NO_SEP


def _has_row_names(text: str, name: str, sep: str) -> bool:
    """Whether the rows start with labels that have no column name, as in R."""
    names, *rows = [row for _, row in islice(_records(text, name, sep), 50) if row] or [[]]
    labels = [row[0] for row in rows if len(row) == len(names) + 1 and row[-1]]
    is_marked = re.match(r'".*\n"', text) or (sep.isspace() and not matches(labels, _DATA).any())
    is_counted = labels == [str(k + 1) for k in range(len(rows))]
    return len(set(labels)) == len(rows) > 1 and text[0] != "#" and bool(is_counted or is_marked)


def _records(text: str, name: str, sep: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    lines = (found[0] for found in re.finditer(".*\n", text))
    reader, line = csv.reader(lines, delimiter=sep, skipinitialspace=True), 1
    try:
        for row in reader:
            if reader.line_num > line:  # A stray quote swallows whole rows of numbers.
                inside = [part for cell in row for part in cell.split("\n")[1:]]
                if matches([p for p in inside if p.count(sep) >= len(row) - 1], _DATA).any():
                    raise csv.Error
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f'{name}, line {line}: a cell runs on too far. Close its quote ("), or set --sep.'
        ) from None
