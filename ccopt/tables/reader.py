"""Open a file as a table. Its first bytes tell its kind, since names mislead."""

from os import PathLike
from pathlib import Path

from ccopt.data.errors import InputError

from .binary import read_parquet, read_workbook
from .delimited import read_delimited
from .layout import find_table
from .options import MAX_FILE_BYTES, ReadOptions, check_size
from .summaries import drop_summaries
from .table import Table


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
    else:
        read = read_workbook if data.startswith((b"PK\x03", b"\xd0\xcf\x11")) else read_delimited
        grid, headings = find_table(read(data, name, options), options.header_line, samples=samples)
    if not len(grid.lines):
        raise InputError(f"{name} has column names but no rows of data.")
    return Table(drop_summaries(grid) if samples else grid, headings, options)
