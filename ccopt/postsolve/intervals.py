"""Confidence bounds on a rate, and how many independent samples a series is worth."""

import math

import numpy as np
import scipy

from ccopt.data.arrays import Floats, Mask

LEAST_SHARE = 0.1  # Failures alone are too few to show their own autocorrelation.
MOST_BLOCKS = 2**15  # A longer series is averaged in blocks, which keeps its long-run variance.


def upper_bound(rate: float, n: float, confidence: float) -> float:
    """The one-sided Clopper-Pearson bound on a rate seen in n samples. n need not be whole."""
    return 1.0 if rate >= 1 else _beta_quantile(rate * n + 1, (1 - rate) * n, confidence)


def lower_bound(rate: float, n: float, confidence: float) -> float:
    return 0.0 if rate <= 0 else _beta_quantile(rate * n, (1 - rate) * n + 1, 1 - confidence)


def interval(rate: float, n: float, confidence: float) -> tuple[float, float]:
    """The two-sided Clopper-Pearson interval."""
    each_side = (1 + confidence) / 2
    return lower_bound(rate, n, each_side), upper_bound(rate, n, each_side)


def samples_needed(risk: float, confidence: float) -> int:
    """The fewest independent samples, none failing, that bound the failure rate by `risk`."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-risk) - 1e-9)


def share(chosen: Mask, weights: Floats | None) -> float:
    """The mass of the chosen samples: exactly 0 for none, and exactly 1 for all."""
    if weights is None:
        return np.count_nonzero(chosen) / len(chosen)
    inside, outside = float(weights[chosen].sum()), float(weights[~chosen].sum())
    return inside / (inside + outside)


def kish_size(count: int, weights: Floats | None) -> float:
    """How many equally weighted samples give the same variance (Kish)."""
    return float(count if weights is None else weights.sum() ** 2 / (weights @ weights))


def effective_sample_size(
    distances: Floats,
    weights: Floats | None = None,
    *,
    risk: float | None = None,
    independent: bool = False,
) -> float:
    """How many independent samples say as much about the failure rate as these.

    Args:
        distances: Signed distances to failure in time order, or any score that is lower for
            worse samples.
        weights: One per sample, or None if equal.
        risk: The failure rate of interest. By default the mass at negative distances.
        independent: Whether to take the samples as independent, and allow only for the weights.
    """
    if independent:
        return kish_size(len(distances), weights)
    risk = share(distances < 0, weights) if risk is None else risk
    if weights is not None:
        distances = distances[weights > 0]
    return max(kish_size(len(distances), weights) / correlation_time(distances, risk), 1.0)


def correlation_time(distances: Floats, risk: float) -> float:
    """How many consecutive samples are worth one independent sample, for failures at `risk`."""
    worst = _worst_samples(distances, min(max(2 * risk, LEAST_SHARE), 0.5))
    rate = share(worst, None)
    if rate in (0, 1):
        return 1.0
    width = -(-len(worst) // MOST_BLOCKS)
    means = worst[: len(worst) // width * width].reshape(-1, width).mean(axis=1)
    variance, lags = _long_run_variance(means)
    time = variance * width / (rate * (1 - rate))
    # Independent samples keep their full size unless the excess is beyond their own noise.
    noise = 2 * math.sqrt((lags + (width > 1)) / len(means))
    return time if time > 1 + min(2.5 * noise, 1) else 1.0


def _beta_quantile(a: float, b: float, share: float) -> float:
    return float(scipy.special.betaincinv(a, b, share))  # SciPy loads that module on first use.


def _worst_samples(distances: Floats, fraction: float) -> Mask:
    """About the nearest `fraction` of the samples. Ties stay together, whatever their order."""
    rank = int(fraction * (len(distances) - 1))
    level = np.partition(distances, rank)[rank]
    below, within = distances < level, distances <= level
    return below if below.any() and share(within, None) > 2 * fraction - 1e-9 else within


def _long_run_variance(series: Floats) -> tuple[float, int]:
    """The sum of autocovariances over Geyer's initial positive sequence, and its last lag."""
    count = len(series)
    size = 1 << (2 * count - 1).bit_length()
    spectrum = np.abs(np.fft.rfft(series - series.mean(), size)) ** 2
    covariances = np.fft.irfft(spectrum, size)[: count // 2 * 2] / count
    pairs = covariances[::2] + covariances[1::2]
    kept = max(int(np.argmax(np.append(pairs, 0) <= 0)), 1)
    return float(2 * pairs[:kept].sum() - covariances[0]), 2 * kept - 1
