"""`ccopt radius`: the radius for a fixed event, from a file of samples."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ccopt.cli import flags
from ccopt.cli.inequalities import ParsedEvent, parse_events
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import InputError

if TYPE_CHECKING:
    from ccopt.tables.table import Table

_EXAMPLES = """examples:
  ccopt radius errors.csv --event "north + 2*south <= 120"
  ccopt radius wind.csv --event "north + south >= 40" --bounds "0 <= north <= 250; south >= 0"
  ccopt radius errors.xlsx --event "abs('Actual [MW]' - 'Forecast [MW]') <= 300" --report r.html
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "radius",
        help="recommend a radius for a fixed event",
        description="Recommend the Wasserstein radius for an event that was fixed before the\n"
        "samples were seen, and bound the risk that it fails.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("samples", metavar="SAMPLES", help="a CSV, TSV, Excel or Parquet file; a row per sample")
    add(
        "--event",
        action="append",
        required=True,
        metavar="INEQUALITY",
        help="what must hold, linear in the columns; repeat it for several that hold together",
    )
    add(
        "--bounds",
        "--support",
        action="append",
        default=[],
        metavar="INEQUALITY",
        help="what is physically possible, written as an event is; repeat it for several columns",
    )
    add("--p", type=float, default=1, help="order of the distance, from 1 to inf (default: 1)")
    add("--norm", type=float, default=2, help="ground norm: 1, 2 or inf (default: 2)")
    add("--confidence", type=float, default=0.95, help="in the bound on the risk (default: 0.95)")
    add("--weights", metavar="COLUMN", help="the column of the samples' weights")
    add("--independent", action="store_true", help="the rows are known to be independent")
    add("--drop-missing", action="store_true", help="leave out, and count, rows that lack a value")
    flags.add_output_flags(parser)
    flags.add_reader_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from ccopt.reports.fixed import event_report
    from ccopt.reports.provenance import input_files
    from ccopt.tables.reader import read_table

    ball = Wasserstein(p=args.p, norm=args.norm, confidence=args.confidence)
    flags.check_report_path(args.report, [args.samples])
    table = read_table(args.samples, flags.reader_options(args))
    inputs = input_files(args.samples)
    parsed = parse_events(args.event, table.column)
    weights = None if args.weights is None else table.column(args.weights)
    bounds = _bounds(args.bounds, table)
    columns = list(dict.fromkeys([*parsed.columns, *(bounds.columns if bounds else ())]))
    needed = [*columns, weights] if weights else columns
    notes = ["Read < and > as <= and >=: a sample on the boundary is safe."] * parsed.has_strict
    frame = _samples(table, needed, args.drop_missing, notes)
    document = event_report(
        parsed.over(columns),
        frame[columns],
        p=ball.p,
        norm=ball.norm,
        confidence=ball.confidence,
        weights=frame[weights].to_numpy() if weights else None,
        support=bounds and bounds.over(columns),
        independent=args.independent,
        source=table.name,
        notes=table.notes + notes,
        inputs=inputs,
        command=args.command,
    )
    flags.emit(document, args)
    return 0


def _bounds(texts: Sequence[str], table: "Table") -> ParsedEvent | None:
    if not all(text.strip() for text in texts):
        raise InputError('--bounds is empty. Write it like "0 <= north <= 250", or leave it out.')
    try:
        return parse_events(texts, table.column) if texts else None
    except InputError as error:
        raise InputError(f"In --bounds, which is written as an event is: {error}") from None


def _samples(table: "Table", columns: Sequence[str], drop_missing: bool, notes: list[str]) -> Any:
    """The complete rows, in time order if the table tells it. Adds to `notes` what was done."""
    frame = table.numbers(columns, gaps=True)
    drop_missing |= bool(set(table.options.missing) - {"none"})
    is_complete = frame.notna().all(axis=1).to_numpy()
    if not is_complete.any() or not (is_complete.all() or drop_missing):
        remedy = " Or leave such rows out with --drop-missing." if is_complete.any() else ""
        try:
            table.numbers(columns)
        except InputError as error:
            raise InputError(f"{error}{remedy}") from None
    if not is_complete.all():
        notes.append(f"Left out rows that lack a value: {table.grid.place(~is_complete)}.")
    times = _times(table, notes)
    if times is None:
        return frame[is_complete]
    if times.tz and table.options.timezone:
        times = times.tz_convert(table.options.timezone)
    frame = frame.set_axis(times)[is_complete]
    if times.is_unique and not times.is_monotonic_increasing:
        notes.append("Put the rows in time order.")
        return frame.sort_index()
    return frame


def _times(table: "Table", notes: list[str]) -> Any:
    """The event does not need times, so ones that cannot be read stop it only if asked for."""
    options = table.options
    is_asked = options.time_column or options.timezone or options.date_order
    try:
        return table.times() if is_asked or table.time_columns() else None
    except InputError as error:
        if is_asked:
            raise
        notes.append(f"Took the rows in the file's order, without their times. {error}")
        return None
