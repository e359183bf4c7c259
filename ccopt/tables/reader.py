"""Open a file as a table. Its kind is told by its first bytes, since names often mislead."""

import os
from pathlib import Path

from ccopt.data.errors import InputError
from ccopt.tables.binary import read_parquet, read_workbook
from ccopt.tables.delimited import read_delimited
from ccopt.tables.layout import find_table
from ccopt.tables.options import MAX_FILE_BYTES, ReadOptions
from ccopt.tables.table import Table

_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
    """Read a CSV, TSV, Excel or Parquet file. Errors name the line, the column and the remedy."""
    options = options or ReadOptions()
    name = Path(path).name
    data = _read_bytes(Path(path))
    if data.startswith(_PARQUET + b"\x15"):
        grid, names = read_parquet(data, name)
        if not len(grid.lines):
            raise InputError(f"{name} has column names but no rows of data.")
        return Table(name, grid, names, [], options, row_word="row")
    if data.startswith(_WORKBOOKS):
        grid, notes = read_workbook(data, name, options)
    else:
        grid, notes = read_delimited(data, name, options), []
    grid, names, skipped = find_table(grid, name, options.header_line)
    return Table(name, grid, names, notes + skipped, options)


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read(MAX_FILE_BYTES + 1)  # A pipe states no size.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(
            f"{path.name} is larger than the limit of {MAX_FILE_BYTES >> 20} MB. Save only the "
            "columns that are needed, or use Parquet."
        )
    if not data:
        raise InputError(f"{path.name} is empty. Export it again.")
    return data
