"""Workbooks and Parquet files, whose cells have types."""

import io
import zipfile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ccopt.data.errors import InputError

from .grid import HEAD_ROWS, ROWS, Grid, grid_of, quote
from .options import ReadOptions, check_size


def read_workbook(data: bytes, name: str, options: ReadOptions) -> Grid:
    try:
        parts = zipfile.ZipFile(io.BytesIO(data)).infolist() if data.startswith(b"PK") else []
        check_size(name, size=sum(part.file_size for part in parts))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = _choose_sheet(book, name, options.sheet)
        check_size(name, *(last + 1 for last in sheet.end or ()))
        rows = sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{name} is not a workbook that can be read ({error}). Unpack it, or save it unlocked."
        ) from None
    texts = pa.array([[*map(_cell_text, row)] for row in rows], ROWS)
    numbers = [[cell if type(cell) in (int, float) else np.nan for cell in row] for row in rows]
    stored = dict(enumerate(np.array(numbers, float).T))
    notes = [f"Read the sheet {quote(sheet.name)}."] * (len(book.sheet_names) > 1)
    return grid_of(name, texts, range(1, len(rows) + 1), stored=stored, notes=notes)


def read_parquet(data: bytes, name: str) -> Grid:
    """The cells of a Parquet file. The grid's `head` holds only the column names."""
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        check_size(name, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{name} is a damaged Parquet file ({error}). Save it again.") from None
    columns = [cells.combine_chunks() for cells in table.columns]
    floats = [k for k, cells in enumerate(columns) if pa.types.is_floating(cells.type)]
    stored = {k: np.asarray(columns[k], float) for k in floats}
    lines = np.arange(1, len(table) + 1)
    return Grid(name, columns, lines, [table.column_names], stored, ",", "row")


def _choose_sheet(book: Any, name: str, wanted: str | None) -> Any:
    """The named sheet, or the only visible one that holds a table of numbers."""
    sheets = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in book.sheets_metadata
        if sheet.name.lower() == (wanted or sheet.name).lower()
        and (wanted or sheet.visible == SheetVisibleEnum.Visible)
    ]
    tables = list(filter(_holds_numbers, sheets)) or [s for s in sheets if s.height] or sheets[:1]
    if len(tables) != 1:
        listing = ", ".join(map(quote, [sheet.name for sheet in tables] or book.sheet_names))
        raise InputError(f"{name} has the sheets {listing}. Choose one of them with --sheet.")
    return tables[0]


def _holds_numbers(sheet: Any) -> bool:
    rows = sheet.to_python(nrows=HEAD_ROWS)
    return sum(any(type(cell) in (int, float) for cell in row) for row in rows) > 1


def _cell_text(cell: Any) -> str:
    """As the sheet shows it: whole numbers without ".0", and a whole day as 24:00."""
    return str(cell).removesuffix(".0" * (type(cell) is float)).replace("1 day, 0:", "24:")
