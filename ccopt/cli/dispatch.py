"""`ccopt dispatch`: energy and reserves on a grid, under uncertain wind."""

import argparse
import warnings
from dataclasses import replace
from typing import Any

from ccopt.cli import flags
from ccopt.data.ball import Wasserstein, check_risk
from ccopt.data.errors import CcoptWarning, InputError
from ccopt.reports.provenance import input_files

_NO_DECISION = 1
_WIND_FILES = ("forecast", "actual", "farms")
_DAY_FILES = ("load", "storage", "ramps")
_NO_WIND = "No wind was given (--forecast, --actual, --farms), so nothing is uncertain."
_CUT_ALIKE = "All farms are curtailed alike; --curtailment by-farm may cost less."
_RTS_CREDIT = "RTS-GMLC data: DOE/NREL/ALLIANCE. Its wind is modelled from weather, not metered."


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "dispatch",
        help="dispatch energy and reserves on a grid, under uncertain wind",
        description="Dispatch energy and reserves so that reserve and line limits hold under the "
        "wind's forecast errors. With no file, this runs a study on RTS-GMLC. The exit code is 1 "
        "if no dispatch was found, and 2 for bad input.",
    )
    parser.add_argument("case", nargs="?", metavar="CASE.m", help="a MATPOWER case file")
    add = parser.add_argument_group("wind", "Give all three files, or none.").add_argument
    add("--forecast", metavar="FILE", help="a time column, and a column of MW for each farm")
    add("--actual", metavar="FILE", help="the same, as measured")
    add("--farms", metavar="FILE", help="the columns farm, bus and, if known, capacity")
    add("--hour", metavar="TIME", help="to dispatch, as 2020-08-26T14:00 (default: the latest)")
    add(
        "--window", type=int, metavar="DAYS", help="of past errors (default: 90; --individual: 180)"
    )
    add = parser.add_argument_group("a day", "The others here need --hours.").add_argument
    add("--hours", type=int, metavar="N", help="dispatch N hours from --hour, as one schedule")
    add("--load", metavar="FILE", help="times, and the total MW, a factor, or a column per bus")
    add("--storage", metavar="FILE", help="the columns name, bus, power, energy and efficiency")
    add("--ramps", metavar="FILE", help="the columns unit and ramp, in MW/h (default: the case's)")
    add(
        "--participation",
        choices=("best", "capacity"),
        help="capacity fixes each unit's factor by its size (default: the best for each step)",
    )
    add = parser.add_argument_group("model").add_argument
    add("--risk", type=float, default=0.05, help="that a limit fails (default: 0.05)")
    add("--radius", type=radius, default="auto", help="in MW (default: auto, to calibrate it)")
    methods = ("refine", "smooth", "cvar", "bonferroni", "exact")
    add("--method", choices=methods, default="refine", help="(default: refine)")
    add(
        "--calibration",
        choices=("folds", "holdout"),
        default="folds",
        help="holdout tests the dispatch on samples that it has not seen (default: folds)",
    )
    add("--dc-model", choices=("matpower", "pglib"), default="matpower", help="(default: matpower)")
    add("--deterministic", action="store_true", help="take the forecast as certain")
    add("--individual", action="store_true", help="hold each limit by itself, not all together")
    add(
        "--curtailment",
        choices=("pro-rata", "by-farm", "none"),
        default="pro-rata",
        help="by-farm can be cheaper, and is far slower (default: pro-rata)",
    )
    add("--no-spill", action="store_true", help="cap no farm: hold reserve for a surplus instead")
    add("--spill-cost", type=float, default=0.0, metavar="PRICE", help="per MWh of spilled wind")
    add(
        "--contingencies",
        type=contingencies,
        action="extend",
        metavar="LINES",
        help="whose outage to survive: n-1, or a list such as 4-7,12-15",
    )
    add(
        "--emergency-rating",
        type=float,
        metavar="FACTOR",
        help="the limits after an outage, times the normal ones (default: the case's own)",
    )
    add(
        "--reserve-cost",
        type=float,
        metavar="PRICE",
        help="per MW (default: a fifth of each unit's marginal cost)",
    )
    add("--time-limit", type=float, metavar="SECONDS", help="for the solve and its calibration")
    add(
        "--jobs",
        type=int,
        default=-1,
        metavar="N",
        help="folds, or steps, at once (default: all cores)",
    )
    flags.add_output_flags(parser)
    flags.add_reader_flags(parser)
    parser.set_defaults(run=run)


def radius(text: str) -> Any:
    return text if text == "auto" else float(text)


def contingencies(text: str) -> list[str]:
    if not (labels := [label.strip() for label in text.split(",") if label.strip()]):
        raise argparse.ArgumentTypeError("give n-1, or lines such as 4-7,12-15")
    return labels


def run(args: argparse.Namespace) -> int:
    from ccopt.models.rts_gmlc import rts_files

    is_every_line = "n-1" in map(str.lower, args.contingencies or ())
    model = {
        "risk": check_risk(args.risk),
        "ball": Wasserstein(radius=args.radius),
        "curtailment": args.curtailment,
        "caps": None if args.no_spill else "auto",
        "spill_cost": args.spill_cost,
        "contingencies": "n-1" if is_every_line else args.contingencies,
        "emergency_rating": args.emergency_rating,
        "reserve_cost": args.reserve_cost,
    }
    options = {name: getattr(args, name) for name in ("method", "calibration", "time_limit")}
    files = list(dict.fromkeys(getattr(args, name) for name in ("case", *_WIND_FILES, *_DAY_FILES)))
    flags.check_report_path(args.report, files)
    _check_flags(args)
    if args.window is None:  # A radius that answers for every limit at once needs more samples.
        args.window = 180 if args.individual else 90
    if args.case is None:
        files += rts_files()
    # Hashed before the solve, during which a file may change.
    record = {"inputs": input_files(files), "command": args.command}
    dispatch = _one_step if args.hours is None else _day
    schedule, document = dispatch(args, model, options | {"n_jobs": args.jobs}, record)
    flags.emit(document, args)
    return _NO_DECISION if schedule.result.objective is None else 0


def _check_flags(args: argparse.Namespace) -> None:
    def given(*names: str) -> list[str]:
        return [f"--{name}" for name in names if getattr(args, name) is not None]

    missing = [f"--{name}" for name in _WIND_FILES if getattr(args, name) is None]
    if 0 < len(missing) < len(_WIND_FILES):
        raise InputError(
            f"Wind needs --forecast, --actual and --farms. Add {' and '.join(missing)}."
        )
    if args.case is None and (not missing or args.dc_model != "matpower"):
        raise InputError("Wind files and --dc-model need a grid. Give a MATPOWER case file.")
    if args.emergency_rating is not None and args.contingencies is None:
        raise InputError("--emergency-rating applies after an outage. Add --contingencies n-1.")
    if args.hours is None:
        if of_a_day := given(*_DAY_FILES, "participation"):
            raise InputError(f"{of_a_day[0]} is for several steps. Add --hours, as in --hours 24.")
    elif args.case is None and (own := given("load", "ramps")):
        raise InputError(f"RTS-GMLC has its own load and ramps. For {own[0]}, give a case file.")
    elif args.individual:
        raise InputError(
            "--individual does not combine with --hours, which holds each step's limits together. "
            "Leave it out, and allow a higher --risk if need be."
        )
    elif args.curtailment == "by-farm" and not args.deterministic:
        raise InputError(
            "--curtailment by-farm does not combine with --hours. Leave it out: each farm still "
            "gets a cap of its own."
        )


def _one_step(args: argparse.Namespace, model: Any, options: Any, record: Any) -> tuple[Any, Any]:
    from ccopt.models.dispatch import Dispatch
    from ccopt.models.dispatch_report import dispatch_report
    from ccopt.models.rts_gmlc import STUDY_HOUR, rts_system
    from ccopt.models.study import wind_study

    if args.case is None:
        system, hour = rts_system(), args.hour or STUDY_HOUR
        study = _credited(wind_study(system.farms, system.wind, hour, window_days=args.window))
        grid = system.grid_at(study.time)
    else:
        grid, wind = _read_case(args)
        study = wind and wind_study(wind[0], wind[1], args.hour, window_days=args.window)
        _warn_of_utc(args, study and study.time)
    errors = None if args.deterministic else study and study.errors
    dispatch = Dispatch(grid, study and study.farms, errors, joint=not args.individual, **model)
    schedule = dispatch.solve(**options)
    if study is None and not args.deterministic:
        schedule = replace(schedule, message=f"{schedule.message} {_NO_WIND}")
    elif (
        len(dispatch.groups) < len(dispatch.farms)
        and schedule.farms["share"].between(1e-3, 0.999).any()
    ):
        schedule = replace(schedule, message=f"{schedule.message} {_CUT_ALIKE}")
    return schedule, dispatch_report(grid, schedule, study, full=args.report is not None, **record)


def _day(args: argparse.Namespace, model: Any, options: Any, record: Any) -> tuple[Any, Any]:
    from ccopt.models.day import DayDispatch
    from ccopt.models.day_files import read_day, read_storage
    from ccopt.models.day_study import day_study
    from ccopt.models.rts_gmlc import STUDY_DAY, rts_system

    span, reader = {"hours": args.hours, "window_days": args.window}, flags.reader_options(args)
    if args.case is None:
        system = rts_system()
        if args.storage is not None:
            system = replace(system, storage=read_storage(args.storage, reader))
        study = _credited(day_study(system.farms, system.wind, args.hour or STUDY_DAY, **span))
        day = system.day(study.times)
    else:
        grid, wind = _read_case(args)
        study = wind and day_study(wind[0], wind[1], args.hour, **span)
        files = {name: getattr(args, name) for name in _DAY_FILES}
        times = study and study.times
        day = read_day(grid, times, hours=args.hours, start=args.hour, options=reader, **files)
        _warn_of_utc(args, day.times[0])
    farms, forecast = (study.farms, study.forecast) if study else (None, None)
    errors = None if args.deterministic else study and study.errors
    fixed = None if args.participation == "best" else args.participation
    dispatch = DayDispatch(day, farms, forecast, errors, participation=fixed, **model)
    schedule = dispatch.solve(**options)
    if study is None and not args.deterministic:
        schedule = replace(schedule, message=f"{_NO_WIND} {schedule.message}")
    return schedule, schedule.report(study=study, **record)


def _read_case(args: argparse.Namespace) -> tuple[Any, Any]:
    """The grid; and, if there is wind, the farms' buses and their history."""
    from ccopt.models.matpower import read_matpower
    from ccopt.models.wind_files import read_wind

    grid = read_matpower(args.case, dc_model=args.dc_model)
    if args.farms is None:
        return grid, None
    return grid, read_wind(args.forecast, args.actual, args.farms, flags.reader_options(args))


def _warn_of_utc(args: argparse.Namespace, taken: Any) -> None:
    """Before the solve, since the report's note on it comes last."""
    from ccopt.models.periods import utc_notes

    if taken is not None and args.timezone is None:
        for note in utc_notes(args.hour, taken):
            warnings.warn(note, CcoptWarning, stacklevel=1)


def _credited(study: Any) -> Any:
    return replace(study, notes=(_RTS_CREDIT, *study.notes))
