"""The year's reserve backtest on RTS-GMLC (data: DOE/NREL/ALLIANCE): its tables and its plot."""

import argparse

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, PercentFormatter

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
OURS = ("ccopt default", "Radius tracker")
LABEL_OFFSETS = {  # In points, for the labels that would otherwise overlap.
    "Fixed 25% of capacity": (6, -6),
    "Gaussian formula": (-6, 0),
    "Scenario approach": (-2, 7),
    "Wasserstein CVaR": (4, 4),
    "Radius σ/√n": (-4, -11),
    "ccopt default": (-6, -7),
    "Radius tracker": (-6, -9),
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
    figure = Figure(figsize=(7.5, 3.1), layout="constrained")
    axes = figure.subplots()
    axes.axhspan(0, replay.risk, color="#e6f2e6")
    across = axes.get_yaxis_transform()
    axes.text(0.01, 0.004, f"Within the {replay.risk:.0%} risk", color="#2d6a2d", transform=across)
    for rule, row in summary.iterrows():
        point, is_ours = (row["cost"], row["failure_rate"]), rule in OURS
        colour, weight = ("#0b5cad", "bold") if is_ours else ("#555555", "normal")
        axes.plot(*point, "o", color=colour, clip_on=False)
        right, up = LABEL_OFFSETS.get(str(rule), (6, 2))
        place = {"textcoords": "offset points", "ha": "left" if right > 0 else "right"}
        axes.annotate(str(rule), point, (right, up), color=colour, weight=weight, **place)
    axes.set(xlabel="Mean cost of reserves ($/h)", ylabel="Hours that failed", ylim=(0, None))
    axes.set_title(f"Wind reserves on RTS-GMLC, over {summary['hours'].iloc[0]:,} unseen hours")
    axes.yaxis.set_major_locator(MultipleLocator(0.05))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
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
