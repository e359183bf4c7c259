"""`ccopt dispatch`: energy and reserves on a grid, under uncertain wind."""

import argparse
from dataclasses import replace
from typing import Any

from ccopt.cli import flags
from ccopt.data.ball import Wasserstein, check_risk
from ccopt.data.errors import InputError
from ccopt.reports.provenance import input_files

_NO_DECISION = 1
_WIND_FILES = ("forecast", "actual", "farms")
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
    add("--window", type=int, default=90, metavar="DAYS", help="of past errors (default: 90)")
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
        help="by-farm is cheaper and slower (default: pro-rata)",
    )
    add("--no-spill", action="store_true", help="cap no farm: hold reserve for a surplus instead")
    add("--spill-cost", type=float, default=0.0, metavar="PRICE", help="per MWh of unused wind")
    add(
        "--contingencies",
        type=contingencies,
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
    add("--jobs", type=int, default=-1, metavar="N", help="folds at once (default: all cores)")
    flags.add_output_flags(parser)
    flags.add_reader_flags(parser)
    parser.set_defaults(run=run)


def radius(text: str) -> Any:
    return text if text == "auto" else float(text)


def contingencies(text: str) -> str | list[str]:
    if text.strip().lower() == "n-1":
        return "n-1"
    if not (labels := [label.strip() for label in text.split(",") if label.strip()]):
        raise argparse.ArgumentTypeError("give n-1, or lines such as 4-7,12-15")
    return labels


def run(args: argparse.Namespace) -> int:
    from ccopt.models.dispatch import Dispatch
    from ccopt.models.dispatch_report import dispatch_report

    ball, risk = Wasserstein(radius=args.radius), check_risk(args.risk)
    files = list(dict.fromkeys([args.case, args.forecast, args.actual, args.farms]))
    flags.check_report_path(args.report, files)
    if args.emergency_rating is not None and args.contingencies is None:
        raise InputError("--emergency-rating applies after an outage. Add --contingencies n-1.")
    grid, study = _load(args)
    inputs = input_files(files)  # Hashed before the solve, during which a file may change.
    model = Dispatch(
        grid,
        study and study.farms,
        None if args.deterministic else study and study.errors,
        risk=risk,
        ball=ball,
        joint=not args.individual,
        curtailment=args.curtailment,
        caps=None if args.no_spill else "auto",
        spill_cost=args.spill_cost,
        contingencies=args.contingencies,
        emergency_rating=args.emergency_rating,
        reserve_cost=args.reserve_cost,
    )
    calibrates = ball.is_auto and model.errors is not None
    schedule = model.solve(
        method=args.method,
        calibration=args.calibration,
        time_limit=args.time_limit,
        n_jobs=args.jobs,
        verbose=calibrates,
    )
    if study is None and not args.deterministic:
        schedule = replace(schedule, message=f"{schedule.message} {_NO_WIND}")
    elif len(model.groups) < len(model.farms) and schedule.farms["curtailed"].max() > 0.01:
        schedule = replace(schedule, message=f"{schedule.message} {_CUT_ALIKE}")
    record = {"full": args.report is not None, "inputs": inputs, "command": args.command}
    flags.emit(dispatch_report(grid, schedule, study, **record), args)
    return _NO_DECISION if schedule.result.objective is None else 0


def _load(args: argparse.Namespace) -> tuple[Any, Any]:
    """The grid, and the wind study if there is wind."""
    from ccopt.models.matpower import read_matpower
    from ccopt.models.study import wind_study
    from ccopt.models.wind_files import read_wind

    missing = [f"--{name}" for name in _WIND_FILES if getattr(args, name) is None]
    if 0 < len(missing) < len(_WIND_FILES):
        raise InputError(
            f"Wind needs --forecast, --actual and --farms. Add {' and '.join(missing)}."
        )
    if args.case is None:
        if not missing or args.dc_model != "matpower":
            raise InputError("Wind files and --dc-model need a grid. Give a MATPOWER case file.")
        return _load_rts(args)
    grid = read_matpower(args.case, dc_model=args.dc_model)
    if missing:
        return grid, None
    buses, wind = read_wind(args.forecast, args.actual, args.farms, flags.reader_options(args))
    return grid, wind_study(buses, wind, args.hour, window_days=args.window)


def _load_rts(args: argparse.Namespace) -> tuple[Any, Any]:
    from ccopt.models.rts_gmlc import STUDY_HOUR, rts_system
    from ccopt.models.study import wind_study

    system = rts_system()
    study = wind_study(system.farms, system.wind, args.hour or STUDY_HOUR, window_days=args.window)
    return system.grid_at(study.time), replace(study, notes=(_RTS_CREDIT, *study.notes))
