"""Open a file as a table. Its first bytes tell its kind, since names mislead."""

from os import PathLike
from pathlib import Path

from ccopt.data.errors import InputError
from ccopt.tables.binary import read_parquet, read_workbook
from ccopt.tables.delimited import read_delimited
from ccopt.tables.layout import find_table
from ccopt.tables.options import MAX_FILE_BYTES, ReadOptions, check_size
from ccopt.tables.summaries import drop_summaries
from ccopt.tables.table import Table


def read_table(
    path: str | PathLike[str], options: ReadOptions | None = None, *, samples: bool = True
) -> Table:
    """Read a CSV, TSV, Excel or Parquet file. Without `samples`, no row is taken for a summary."""
    options, name = options or ReadOptions(), Path(path).name
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1) or b" "
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    check_size(name, size=len(data))
    if data.startswith(b"PAR1\x15"):
        grid = read_parquet(data, name)
        headings = grid.head
    elif data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        grid, headings = find_table(read_workbook(data, name, options.sheet), options.header_line)
    else:
        grid, headings = find_table(read_delimited(data, name, options), options.header_line)
    if not len(grid.lines):
        raise InputError(f"{name} has column names but no rows of data.")
    return Table(drop_summaries(grid) if samples else grid, headings, options)
