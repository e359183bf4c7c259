"""What a user can say about a file that does not speak for itself, and the limits on its size."""

import codecs
import zoneinfo
from dataclasses import dataclass

from ccopt.data.errors import InputError

MAX_FILE_BYTES = 512 * 2**20  # Of the file, and of a workbook once unpacked.
MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ReadOptions:
    """Each field that is left out is taken from the file, or asked for where that is ambiguous.

    Args:
        sep: The one character between cells.
        decimal: The decimal mark, "." or ",".
        encoding: Of a text file that is not in UTF-8, UTF-16 or Windows-1252.
        sheet: The name of a workbook's sheet.
        header_line: The line of the column names, from 1; or 0 where there are none.
        date_order: "dmy", "mdy" or "ymd", for dates such as 01/02/24.
        timezone: The IANA zone of times that state none, such as "Europe/Berlin".
        time_column: The column of times, or the columns of date and of time of day.
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    date_order: str | None = None
    timezone: str | None = None
    time_column: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(f"--sep is {self.sep!r}. Give one character, or 'tab' or 'space'.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}, but must be 'point' or 'comma'.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"--date-order is {self.date_order!r}. Give one of {DATE_ORDERS}.")
        if self.header_line is not None and self.header_line < 0:
            raise InputError("--header-line counts from 1. Give 0 if the columns have no names.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is not known. Try 'cp1250'.") from None
        try:
            zoneinfo.ZoneInfo(self.timezone or "UTC")
        except (KeyError, ValueError, OSError):
            raise InputError(
                f"--timezone {self.timezone!r} is not known. Give a name such as Europe/Berlin."
            ) from None


def check_shape(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} has {rows:,} rows and {columns:,} columns, but the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Save only the part that is needed."
        )
