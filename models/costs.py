"""Convex cost curves, and their mean over the samples when output follows the wind's error.

A unit produces `output - participation @ signal`. The mean of a polynomial cost needs only the
signals' mean and covariance. A piecewise-linear cost is a line plus a hinge at each kink, and

    mean((y - a @ signal)⁺) = max over sets S of samples of  P(S) y - a @ mean(signal · 1_S).

The best S is a lower tail of `a @ signal`. A few fixed tails give a close bound from below, with
one column for each kink however many samples there are.
"""

from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .grid import Floats

# Between the tails of one signal. The error falls with its square, and the rows grow with it.
BINS = 12
SAME_SLOPE = 1e-9  # $/MWh


class CostCurves:
    """The costs of a table with `constant`, `linear` and `quadratic`, and of its `segments`."""

    def __init__(self, table: pd.DataFrame, segments: pd.DataFrame) -> None:
        self.constant = float(table["constant"].sum())
        self.linear = table["linear"].to_numpy(float, copy=True)
        self.quadratic = table["quadratic"].to_numpy(float)
        kinks = []
        for label, lines in segments[segments["unit"].isin(table.index)].groupby("unit"):
            owner = table.index.get_loc(label)
            slopes, intercepts = _upper_envelope(lines["slope"], lines["intercept"]).T
            self.constant += float(intercepts[0])
            self.linear[owner] += slopes[0]
            steps = np.diff(slopes)
            places = -np.diff(intercepts) / steps
            kinks += [(owner, *kink) for kink in zip(places, steps, strict=True)]
        owners, self.kinks, self.steps = np.reshape(kinks, (-1, 3)).T
        self.owners = owners.astype(np.intp)

    def at(self, output: Any) -> Any:
        """The total cost of an output that is certain, as a CVXPY expression."""
        cost = self._polynomial(output)
        if len(self.kinks):
            cost += self.steps @ cp.pos(output[self.owners] - self.kinks)
        return cost

    def expected(self, output: Any, participation: Any, signals: Floats, bins: int = BINS) -> Any:
        """The mean total cost as a CVXPY expression: exact, but for the hinges' tails."""
        mean = signals.mean(axis=0)
        cost = self._polynomial(output - participation @ mean)
        if len(curved := np.flatnonzero(self.quadratic)):
            spread: Any = np.linalg.qr((signals - mean) / np.sqrt(len(signals)), mode="r")
            variances = cp.sum(cp.square(participation[curved] @ spread.T), axis=1)
            cost += self.quadratic[curved] @ variances
        if len(self.kinks):
            probability, partial_mean = _tails(signals, bins)
            # By index: CVXPY's bounds on a matrix product are NaN for a unit without a pmax.
            owners, weights = np.meshgrid(self.owners, probability, indexing="ij")
            beyond = cp.multiply(weights, output[owners]) - np.outer(self.kinks, probability)
            hinges = cp.max(beyond - participation[self.owners] @ partial_mean.T, axis=1)
            cost += self.steps @ hinges
        return cost

    def each(self, outputs: Floats) -> Floats:
        """The exact total cost in each sample of some outputs, given as samples by units."""
        hinges = np.maximum(outputs[:, self.owners] - self.kinks, 0)
        polynomial = self.constant + outputs @ self.linear + outputs**2 @ self.quadratic
        return polynomial + hinges @ self.steps

    def mean(self, outputs: Floats) -> float:
        return float(self.each(outputs).mean())

    def _polynomial(self, output: Any) -> Any:
        cost = self.constant + self.linear @ output
        if len(curved := np.flatnonzero(self.quadratic)):
            cost += self.quadratic[curved] @ cp.square(output[curved])
        return cost


def _upper_envelope(slopes: pd.Series, intercepts: pd.Series) -> Floats:
    """The slope and intercept of each line that is the highest somewhere, from left to right."""

    def crossing(left: tuple[float, float], right: tuple[float, float]) -> float:
        return (left[1] - right[1]) / (right[0] - left[0])

    kept: list[tuple[float, float]] = []
    for line in sorted(zip(slopes, intercepts, strict=True)):
        if kept and line[0] - kept[-1][0] < SAME_SLOPE:
            line = max(line, kept.pop(), key=lambda parallel: parallel[1])
        while len(kept) > 1 and crossing(kept[-1], line) <= crossing(kept[-2], kept[-1]):
            kept.pop()
        kept.append(line)
    return np.array(kept)


def _tails(signals: Floats, bins: int) -> tuple[Floats, Floats]:
    """P(S) and mean(signal · 1_S), for lower tails S of each signal and of their total."""
    count, size = signals.shape
    moments = np.c_[np.ones(count), signals] / count
    tails = [np.zeros((1, 1 + size)), moments.sum(axis=0, keepdims=True)]
    for values in [signals.sum(axis=1), *(signals.T if size > 1 else [])]:
        order = np.argsort(values)
        tails.append(moments[order].cumsum(axis=0)[_bin_ends(values[order], bins) - 1])
    stacked = np.vstack(tails)
    return stacked[:, 0], stacked[:, 1:]


def _bin_ends(ordered: Floats, most: int) -> NDArray[np.intp]:
    """Where to cut sorted values into bins. A hinge errs most where it lies at a bin's mean, by
    half of the bin's absolute deviations, so the bin with the most is cut there."""
    bins = [ordered]
    while len(bins) < most:
        errors = [np.abs(part - part.mean()).sum() * (part[0] < part[-1]) for part in bins]
        if max(errors) == 0:
            break
        part = bins[worst := int(np.argmax(errors))]
        cut = np.clip(np.searchsorted(part, part.mean()), 1, len(part) - 1)
        bins[worst : worst + 1] = part[:cut], part[cut:]
    return np.cumsum([len(part) for part in bins])[:-1]
