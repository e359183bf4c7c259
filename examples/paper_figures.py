"""Figures 2 and EC.1 of Yang and Gao, "Wasserstein Regularization for 0-1 Loss".

At p = 1 and zero margin, a radius that shrinks as 1/n bounds the true probability more tightly
than one that shrinks as 1/√n. The black line is `ccopt.recommend_radius`, which needs no constant.

    python examples/paper_figures.py [--figure 2] [--output FOLDER] [--quick]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.linalg import toeplitz
from tqdm import tqdm

import ccopt

TRUE_PROBABILITY = 0.5  # In both experiments.
ROOT_CONSTANTS = (0.01, 0.1, 1)
RECOMMENDED = "recommended (95%)"


@dataclass(frozen=True)
class Experiment:
    title: str
    event: ccopt.LinearEvent
    draw: Callable[[np.random.Generator, int], np.ndarray]
    constants: tuple[float, ...]

    def radii(self, n: int) -> dict[str, float]:
        fast = {f"{constant:g}/n": constant / n for constant in self.constants}
        return fast | {f"{constant:g}/√n": constant / n**0.5 for constant in ROOT_CONSTANTS}


def interval_experiment() -> Experiment:
    return Experiment(
        "Figure 2: the interval (0, ½) under a uniform distribution",
        ccopt.LinearEvent([[-1], [1]], [0, 0.5]),
        lambda rng, n: rng.uniform(size=n),
        (0.3, 3, 30),
    )


def half_space_experiment() -> Experiment:
    w = np.repeat(np.arange(1, 51), 2) * np.tile([1, -1], 50)
    covariance = toeplitz(0.9 ** np.arange(100))
    # Only the component along w bears on the distance to the half-space. Drawing it directly
    # gives the same experiment with a hundredth of the random numbers.
    deviation = np.sqrt(w @ covariance @ w) / np.linalg.norm(w)
    return Experiment(
        "Figure EC.1: a half-space under a Gaussian in 100 dimensions",
        ccopt.LinearEvent([-1], 0),
        lambda rng, n: rng.normal(scale=deviation, size=n),
        (0.5, 5, 50),
    )


def simulate(experiment: Experiment, sizes: list[int], trials: int) -> pd.DataFrame:
    """By rule and n: how often the worst case is no lower bound, and its mean gap where it is."""
    rng, lines = np.random.default_rng(0), []
    with tqdm(total=trials * sum(sizes), unit=" samples", unit_scale=True, disable=None) as bar:
        for n in np.repeat(sizes, trials):
            samples = experiment.draw(rng, n)
            curve = ccopt.worst_case_curve(experiment.event, samples)
            radii = experiment.radii(n) | {RECOMMENDED: 0.0}
            if curve.nominal_probability > 0:  # Otherwise the bound is 0 at every radius.
                advice = ccopt.recommend_radius(experiment.event, samples, independent=True)
                radii[RECOMMENDED] = advice.radius
            gaps = TRUE_PROBABILITY - curve.probability(list(radii.values()))
            lines += [(rule, n, gap) for rule, gap in zip(radii, gaps, strict=True)]
            bar.update(n)
    table = pd.DataFrame(lines, columns=["rule", "n", "gap"])
    table["failure"] = table["gap"] < 0
    table["gap"] = table["gap"].mask(table["failure"])
    return table.groupby(["rule", "n"], sort=False).mean()


def plot(title: str, summary: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    gap, failure = figure.subplots(1, 2)
    for place, (rule, line) in enumerate(summary.groupby("rule", sort=False)):
        style = {"color": f"C{place % 3}", "linestyle": "--" if "√" in rule else "-"}
        if rule == RECOMMENDED:
            style = {"color": "black", "linewidth": 2.5, "marker": "o"}
        sizes = line.index.get_level_values("n")
        gap.loglog(sizes, line["gap"], label=rule, **style)
        failure.semilogx(sizes, line["failure"], **style)
    failure.axhline(0.05, color="grey", linestyle=":")
    gap.set(xlabel="Samples n", title="(a) Mean gap below the true probability")
    failure.set(xlabel="Samples n", title="(b) Share of trials that give no lower bound")
    figure.legend(loc="outside right center", title="Radius")
    figure.suptitle(title)
    return figure


def main() -> None:
    experiments = {"2": interval_experiment, "EC.1": half_space_experiment}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figure", choices=experiments, help="one figure instead of both")
    parser.add_argument("--output", type=Path, default=Path(), help="folder for the PNG files")
    parser.add_argument("--quick", action="store_true", help="n up to 10,000 and 50 trials")
    args = parser.parse_args()
    largest, trials = (4, 50) if args.quick else (6, 1000)
    args.output.mkdir(parents=True, exist_ok=True)
    for name in [args.figure] if args.figure else experiments:
        experiment = experiments[name]()
        summary = simulate(experiment, [10**k for k in range(1, largest + 1)], trials)
        path = args.output / f"figure_{name.replace('.', '').lower()}.png"
        plot(experiment.title, summary).savefig(path, dpi=120)
        last = summary.xs(10**largest, level="n").round(5)
        print(f"{experiment.title}, at n = {10**largest:,}\n{last}\nSaved {path}\n")


if __name__ == "__main__":
    main()
