"""The flags that the commands share: how to read tables, and where the answer goes."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ccopt.data.errors import InputError
from ccopt.tables.options import DATE_ORDERS, ReadOptions

if TYPE_CHECKING:
    from ccopt.reports.document import Document

_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "semicolon": ";", "comma": ",", "point": "."}
_DATA_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".parquet", ".m")
# The library's remedies that a user of the commands could not follow, and the commands' own.
_REMEDIES = {
    "The support is empty": "The --bounds allow nothing",
    "Give bounds as (lower, upper), and make any `support` overlap them.": (
        'Write the lower bound first, as in "0 <= north <= 250".'
    ),
    "Its rows are `A @ z <= b`: check their signs.": "Check the direction of each inequality.",
    "no point meets all of its rows and bounds": "no point meets them all",
    ", shuffle them if they are merely sorted": "",
    'calibration="holdout"': "--calibration holdout",
    'calibration="folds"': "--calibration folds",
    ", or set the radius yourself with Wasserstein(radius=...).": (
        ". So give a longer --window, if the tables reach back that far, or a higher --risk; or "
        "set --radius yourself."
    ),
}


def in_flags(message: str) -> str:
    for theirs, ours in _REMEDIES.items():
        message = message.replace(theirs, ours)
    return message


def add_reader_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading tables", "Needed only where a file is ambiguous.")
    add = group.add_argument
    add("--sep", type=_mark, metavar="CHAR", help="between cells: a character, 'tab' or 'space'")
    add("--decimal", type=_mark, choices=[*".,"], metavar="{point,comma}", help="the decimal mark")
    add("--header-line", type=int, metavar="N", help="line of the column names; 0 if there is none")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--encoding", metavar="NAME", help="unless it is UTF-8, UTF-16 or Windows-1252")
    add("--date-order", choices=DATE_ORDERS, help="of dates such as 01/02/24")
    add("--timezone", metavar="ZONE", help="of times that state none, such as Europe/Berlin")
    add(
        "--time-column",
        action="append",
        metavar="NAME",
        help="the column of times; give it twice for a date and a time of day",
    )
    add(
        "--missing",
        action="append",
        metavar="CODE",
        help="a number or word that stands for a missing value, such as -99.99; repeat it for "
        "several, or give 'none' if every number is real",
    )


def reader_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        sep=args.sep,
        decimal=args.decimal,
        encoding=args.encoding,
        sheet=args.sheet,
        header_line=args.header_line,
        date_order=args.date_order,
        timezone=args.timezone,
        time_column=tuple(args.time_column or ()),
        missing=tuple(args.missing or ()),
    )


def attach_values(argv: Sequence[str]) -> list[str]:
    """Join a flag to a value such as "-x<=5" or "-99,9", which argparse would take for a flag."""
    joined: list[str] = []
    for word in argv:
        if (
            joined[-1:] in (["--event"], ["--bounds"], ["--support"], ["--missing"])
            and word[:1] == "-" != word[1:2]
        ):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--report", metavar="FILE", help="write the report: HTML, unless FILE ends in .txt or .json"
    )
    group.add_argument("--json", action="store_true", help="print JSON instead of text")


def check_report_path(report: str | None, inputs: Iterable[str | os.PathLike[str] | None]) -> None:
    """Refuse, before the work, a report that could not be written or would destroy data."""
    if report is None:
        return
    path = Path(report).expanduser()
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        fault = "it is a folder" if os.path.isdir(path) else f"there is no folder {path.parent}"
        raise InputError(f"Cannot write the report to {report!r}: {fault}. Choose another path.")
    existing = [file for file in inputs if file and os.path.exists(file) and os.path.exists(path)]
    if path.suffix.lower() in _DATA_SUFFIXES or any(map(path.samefile, existing)):
        raise InputError(
            f"--report {report} names a data file, which the report would overwrite. "
            "Choose a name such as report.html."
        )


def emit(document: "Document", args: argparse.Namespace) -> None:
    """Print the answer and write the report. Neither is lost if the other fails."""
    try:
        if args.report is not None:
            document.save(args.report)
    finally:
        print(document.json() if args.json else document.text())
    if args.report is not None and not args.json:
        print(f"\nWrote {args.report}")


def _mark(text: str) -> str:
    return _SPELLED.get(text.lower(), text)
