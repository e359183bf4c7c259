"""Gaussian kernel estimates of how the risk of rows `A @ ξ <= b` changes with A and b.

The exact constraint sees only the samples at its boundary, and so follows their noise. These
estimates use far more of them. They only guide the method "smooth", and prove nothing.

A *score* is a sample's `a @ ξ`, and a *level* is b, both less the row's mean and divided by its
deviation. A kernel's *width* is its bandwidth in those units. Scores are shrunk so that smoothing
keeps their variance, and so an infinite width gives a normal law.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from ccopt.data.arrays import Floats, Ints
from ccopt.data.samples import Samples

# Widths are in each row's deviations, and were set on benchmarks/coverage.py.
_WIDTHS = np.array([2.0, 1.1, 0.6, 0.33, 0.18, 0.1, 0.05, 0.025])
_LIKELIHOOD_MARGIN = 2.0  # In log likelihood: what a narrower kernel must gain.
_REGRESSION_WIDTH = 1.8  # For a single failing sample.
_LEAST_TAIL, _TAIL_OVER_RISK = 25, 3  # The samples on which a width is judged.
# A law that needs a narrower kernel is taken as bounded. Its top samples then locate its end.
_ENDPOINT_WIDTH, _ENDPOINT_SAMPLES = 0.2, 6
_BIN_GROWTH = 1.07  # Of the ranks from one bin of scores to the next: the top ones stay single.
_PARALLEL = 0.98  # Rows that are more correlated than this fail together.
_DEGREES_OF_FREEDOM = 5  # Of the Student law whose weights keep outliers from the scatter.


def inlier_weights(samples: Samples) -> Floats:
    """The masses, less for outliers, as in the fit of a Student law."""
    middle, spread = samples.typical
    scores = (((samples.values - middle) / np.where(spread > 0, spread, 1)) ** 2).sum(axis=1)
    scores *= samples.dimension / (np.median(scores) or scores.mean() or 1.0)
    weights = samples.masses / (_DEGREES_OF_FREEDOM + scores)
    return np.asarray(weights / weights.sum())


def scatter_factor(samples: Samples, weights: Floats) -> Floats:
    """F such that `‖F @ a‖` is the deviation of `a @ ξ` under these weights."""
    centred = (samples.values - weights @ samples.values) * np.sqrt(weights)[:, None]
    if samples.count < 2 * samples.dimension:
        return centred
    sizes = np.where(samples.typical[1] > 0, samples.typical[1], 1)
    variances, axes = np.linalg.eigh((centred / sizes).T @ (centred / sizes))
    return np.asarray(np.sqrt(variances.clip(0))[:, None] * axes.T * sizes)


@dataclass(frozen=True, eq=False)
class Losses:
    """The scores of `A @ ξ`, by row and sample. Deviations are from the mean absolute one."""

    samples: Samples
    scores: Floats
    means: Floats
    deviations: Floats

    @staticmethod
    def of(samples: Samples, A: Floats) -> "Losses":
        losses = A @ samples.values.T
        means = losses @ samples.masses
        losses -= means[:, None]
        # The factor is sqrt(π / 2), so that for a normal law this is the standard deviation.
        deviations = np.maximum(1.2533 * np.abs(losses) @ samples.masses, 1e-300)
        return Losses(samples, losses / deviations[:, None], means, deviations)

    def take(self, rows: Ints) -> "Losses":
        return Losses(self.samples, self.scores[rows], self.means[rows], self.deviations[rows])

    def levels(self, b: Floats) -> Floats:
        return (b - self.means) / self.deviations

    def risks(self, levels: Floats, widths: Floats) -> Floats:
        """Each row's risk alone, at each of its levels."""
        scores, masses, _ = self._bins
        return np.asarray(np.vecdot(ndtr(-_gaps(levels, scores, widths)), masses[:, None]))

    def best_widths(self, risks: Floats) -> Floats:
        """For each row, the widest kernel that predicts its tail about as well as any.

        This is leave-one-out likelihood cross-validation on a tail of a few times these risks, with
        the other scores censored.
        """
        scores, masses, ends = self._bins
        size = np.clip(_TAIL_OVER_RISK * risks.mean() * ends[-1], _LEAST_TAIL, ends[-1] / 3)
        count = int(ends.searchsorted(size)) + 1
        tested, fits = scores[:, :count], []
        others = masses[:, None] * (np.abs(tested[..., None] - scores[:, None]) > 1e-9)
        for width in _WIDTHS:
            gaps = _gaps(tested, scores, np.full(len(scores), width))
            densities = np.vecdot(np.exp(-(gaps**2) / 2), others) * np.hypot(1, width) / width
            # The added constant forgives an outlier, which no kernel predicts.
            densities = densities / np.sqrt(2 * np.pi) + 0.03 / ends[-1]
            below = np.maximum(np.vecdot(ndtr(gaps[:, -1]), masses), 1e-9)
            inside = masses[:, :count]
            fits.append(np.vecdot(np.log(densities), inside) + np.log(below) * (1 - inside.sum(1)))
        likelihoods = np.array(fits) / (self.samples.masses @ self.samples.masses)
        return np.asarray(
            _WIDTHS[(likelihoods >= likelihoods.max(axis=0) - _LIKELIHOOD_MARGIN).argmax(axis=0)]
        )

    def endpoints(self, widths: Floats) -> Floats:
        """Each law's upper endpoint (Robson and Whitlock), or inf unless its kernel is narrow."""
        top = self._bins[0][:, :_ENDPOINT_SAMPLES]
        spacing = (top[:, 0] - top[:, -1]) / top.shape[1]
        return np.where(widths < _ENDPOINT_WIDTH, top[:, 0] + spacing, np.inf)

    def representatives(self, order: Ints) -> Ints:
        """For each row, the first in this order of those that are nearly parallel to it."""
        products = (self.scores * self.samples.masses) @ self.scores.T
        lengths = np.sqrt(products.diagonal()) + 1e-300
        is_parallel = products / lengths / lengths[:, None] >= _PARALLEL
        representatives = order[
            (is_parallel | np.eye(len(order), dtype=bool))[:, order].argmax(axis=1)
        ]
        while (representatives != representatives[representatives]).any():
            representatives = representatives[representatives]
        return np.asarray(representatives)

    def exclusive_shares(self, levels: Floats, widths: Floats) -> Floats:
        """Of the outcomes near each row's boundary, the share in which no other row fails."""
        scores = self.scores[:, near := np.flatnonzero(self.scores.max(axis=0) >= 0)]
        holds = np.maximum(ndtr(_gaps(levels[:, None], scores, widths)[:, 0]), 1e-12)
        gaps = _gaps(levels[:, None], scores, np.maximum(widths, 0.6))[:, 0]
        kernel = _kernel(gaps) * self.samples.masses[near]
        return np.asarray(np.vecdot(kernel, holds.prod(axis=0) / holds) / kernel.sum(axis=1))

    def boundary_means(self, levels: Floats, risks: Floats, inliers: Floats) -> Floats:
        """For each row, the mean outcome on its boundary: the gradient of its quantile in a.

        A regression on the `inliers` gives it for an elliptical law. A local one, whose kernel
        narrows as these risks come to more samples, gives it for any. Their difference is kept as
        far as it exceeds its own noise (James and Stein).
        """
        masses, values, spread = self.samples.masses, self.samples.values, self.samples.typical[1]
        widths = _REGRESSION_WIDTH * np.maximum(risks / (masses @ masses), 1)[:, None] ** -0.2
        kernel = _kernel((self.scores - levels[:, None]) / widths) * masses
        plain = self._regression(levels, np.tile(inliers, (len(levels), 1)))
        change = self._regression(levels, kernel / kernel.sum(axis=1, keepdims=True)) - plain
        scores = (values - inliers @ values) / np.where(spread > 0, spread, 1)
        # Along the row itself both are exact, so that part of the samples makes no noise.
        slopes = (self.scores * inliers) @ scores / (self.scores**2 @ inliers)[:, None]
        along = self.scores * (
            2 * slopes @ scores.T - self.scores * np.vecdot(slopes, slopes)[:, None]
        )
        noise = np.vecdot(change**2, np.vecdot(scores, scores) - along)
        kept = 1 - noise / (((change @ scores) ** 2).sum(axis=1) + 1e-300)
        return np.asarray((plain + kept.clip(0, 1)[:, None] * change) @ values)

    def _regression(self, levels: Floats, weights: Floats) -> Floats:
        """The samples' shares in a weighted linear regression's value at each row's level."""
        centres = np.vecdot(weights, self.scores)
        centred = self.scores - centres[:, None]
        slopes = (levels - centres) / (np.vecdot(weights, centred**2) + 1e-3)
        return np.asarray(weights * (1 + slopes[:, None] * centred))

    @cached_property
    def _bins(self) -> tuple[Floats, Floats, Ints]:
        """Each row's scores from the top, in ever larger bins: means, masses and last ranks."""
        count, order = self.samples.count, (-self.scores).argsort(axis=1)
        steps = np.arange(np.log(count + 1) / np.log(_BIN_GROWTH))
        starts = np.unique((_BIN_GROWTH**steps).astype(np.intp)) - 1
        weights, scores = self.samples.masses[order], np.take_along_axis(self.scores, order, axis=1)
        masses = np.add.reduceat(weights, starts, axis=1)
        means = np.add.reduceat(weights * scores, starts, axis=1) / masses
        return means, masses, np.r_[starts[1:], count]


def _gaps(levels: Floats, scores: Floats, widths: Floats) -> Floats:
    """By row, level and score: how many of the kernel's widths the level is beyond the score.

    The scores are first drawn in by as much as the kernel will spread them.
    """
    widths = widths[:, None, None]
    return np.asarray((levels[..., None] * np.hypot(1, widths) - scores[:, None]) / widths)


def _kernel(gaps: Floats) -> Floats:
    """Gaussian weights, the largest of each row being 1."""
    squares = gaps**2
    return np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
