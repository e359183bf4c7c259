"""What a user can say about a file, and the limits on its size."""

import codecs
import zoneinfo
from dataclasses import dataclass

from ccopt.data.errors import InputError

MAX_FILE_BYTES = 512 * 2**20
MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ReadOptions:
    """The flags for reading tables. What is left out is taken from the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    date_order: str | None = None
    timezone: str | None = None
    time_column: tuple[str, ...] = ()
    missing: tuple[str | float, ...] = ()

    def __post_init__(self) -> None:
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(f"--sep is {self.sep!r}. Give one character, or 'tab' or 'space'.")
        if self.decimal not in (None, ".", ",") or self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"Give '.' or ',' as decimal, and one of {DATE_ORDERS} as date_order.")
        try:
            codecs.lookup(self.encoding or "utf-8")
            zoneinfo.ZoneInfo(self.timezone or "UTC")
        except (LookupError, ValueError, OSError) as error:
            raise InputError(
                f"--encoding or --timezone is not known ({error}). Give a name such as cp1250 or "
                "Europe/Berlin."
            ) from None


def check_size(name: str, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    if size > MAX_FILE_BYTES or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MB unpacked, "
            f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Save only the part that is needed."
        )
