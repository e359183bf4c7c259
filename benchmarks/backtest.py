"""The year's reserve backtest on RTS-GMLC (data: DOE/NREL/ALLIANCE): its tables and its plot."""

import argparse

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.table import Table
from ccopt.models.backtest import Backtest, backtest
from ccopt.models.rts_gmlc import rts_wind

COLUMNS = {
    "up": ("Up (MW)", "{:,.0f}"),
    "down": ("Down (MW)", "{:,.0f}"),
    "cost": ("Cost ($/h)", "{:,.0f}"),
    "failure_rate": ("Failure rate", "{:.1%}"),
    "unserved": ("Not served (MWh/h)", "{:.2f}"),
    "spilled": ("Spilled (MWh/h)", "{:.2f}"),
}


def print_tables(replay: Backtest) -> None:
    summary = replay.summary()
    table = Table(
        f"{summary['hours'].iloc[0]:,} hours at {replay.risk:.0%} risk",
        ["Rule", *(heading for heading, _ in COLUMNS.values())],
    )
    for rule, row in summary.iterrows():
        table.add(rule, *(form.format(row[column]) for column, (_, form) in COLUMNS.items()))
    for by, title in ("month", "month"), ("level", "forecast, as a share of capacity"):
        rates = replay.summary(by)["failure_rate"].unstack()
        table = Table(f"Failure rate by {title}", ["Rule", *rates.columns])
        for rule, row in rates.iterrows():
            table.add(rule, *(f"{rate:.1%}" for rate in row))


def plot(replay: Backtest, path: str) -> None:
    summary: pd.DataFrame = replay.summary()
    months = replay.summary("month")["failure_rate"].groupby("rule").agg(["min", "max"])
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(replay.risk, color="grey", linestyle="--", linewidth=1, label="Risk allowed")
    for rule, row in summary.iterrows():
        rate = row["failure_rate"]
        spread = [[rate - months.at[rule, "min"]], [months.at[rule, "max"] - rate]]
        axes.errorbar(row["cost"], rate, spread, fmt="o", capsize=3, elinewidth=1, label=rule)
    axes.set(xlabel="Mean cost of reserves ($/h)", ylabel="Hours in which reserves failed")
    axes.set_title("The year's failure rate, with its best and worst month")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ccopt"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="replay two weeks only")
    parser.add_argument("--plot", metavar="FILE", help="an .svg or .png to write")
    args = parser.parse_args()
    replay = backtest(rts_wind(), periods=2 if args.quick else None, progress=not args.quick)
    print_tables(replay)
    if args.plot:
        plot(replay, args.plot)


if __name__ == "__main__":
    main()
