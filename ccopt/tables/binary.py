"""Workbooks and Parquet files, whose cells have types."""

import io
import zipfile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import python_calamine

from ccopt.data.errors import InputError
from ccopt.tables.grid import HEAD_ROWS, Grid, quote, transpose
from ccopt.tables.options import MAX_FILE_BYTES, ReadOptions, check_shape


def read_workbook(data: bytes, name: str, options: ReadOptions) -> tuple[Grid, list[str]]:
    """The cells of the chosen sheet, and a note that names it if there were others."""
    try:
        _check_unpacked_size(data, name)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = _choose_sheet(book, name, options.sheet)
        last_row, last_column = sheet.end or (0, 0)
        check_shape(name, last_row + 1, last_column + 1)
        rows = sheet.to_python(skip_empty_area=False)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{name} is not a workbook that can be read ({error}). Unpack it if it is an archive; "
            "otherwise save it again, without a password."
        ) from None
    texts = [[_cell_text(cell) for cell in row] for row in rows]
    stored = {
        column: np.array([cell if type(cell) in (int, float) else np.nan for cell in cells], float)
        for column, cells in enumerate(zip(*rows, strict=True))
    }
    grid = Grid(transpose(texts), np.arange(1, len(rows) + 1), texts[:HEAD_ROWS], stored)
    return grid, [f"Read the sheet {quote(sheet.name)}."] * (len(book.sheet_names) > 1)


def read_parquet(data: bytes, name: str) -> tuple[Grid, list[str]]:
    """The cells, and the column names."""
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        check_shape(name, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{name} is a damaged Parquet file ({error}). Save it again.") from None
    stored = {
        column: np.asarray(pc.cast(cells, pa.float64(), safe=False))
        for column, cells in enumerate(table.columns)
        if pa.types.is_floating(cells.type)
        or pa.types.is_integer(cells.type)
        or pa.types.is_decimal(cells.type)
    }
    columns = [cells.combine_chunks() for cells in table.columns]
    return Grid(columns, np.arange(1, len(table) + 1), stored=stored), table.column_names


def _check_unpacked_size(data: bytes, name: str) -> None:
    if data.startswith(b"PK"):
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if size > MAX_FILE_BYTES:
            raise InputError(
                f"{name} unpacks to {size >> 20:,} MB, but the limit is {MAX_FILE_BYTES >> 20} MB. "
                "Save only the part that is needed, or use Parquet."
            )


def _choose_sheet(book: Any, name: str, wanted: str | None) -> Any:
    """The named sheet, or the only visible one that holds a table of numbers."""
    if wanted is not None:
        titles = [title for title in book.sheet_names if title.casefold() == wanted.casefold()]
        if not titles:
            raise InputError(f"{name} has no sheet {quote(wanted)}. It has {book.sheet_names}.")
        return book.get_sheet_by_name(titles[0], load_merged_cells=False)
    visible = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in book.sheets_metadata
        if sheet.visible == python_calamine.SheetVisibleEnum.Visible
        and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
    ]
    filled = [sheet for sheet in visible if sheet.height]
    tables = [sheet for sheet in filled if _holds_numbers(sheet)] or filled
    if len(tables) > 1:
        listing = ", ".join(quote(sheet.name) for sheet in tables)
        raise InputError(f"{name} has tables on the sheets {listing}. Choose one with --sheet.")
    return tables[0] if tables else book.get_sheet_by_index(0, load_merged_cells=False)


def _holds_numbers(sheet: Any) -> bool:
    rows = sheet.to_python(nrows=HEAD_ROWS)
    return sum(any(type(cell) in (int, float) for cell in row) for row in rows) > 1


def _cell_text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
