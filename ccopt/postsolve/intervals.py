"""Confidence bounds on a rate, and how many independent samples a series is worth."""

import math

import numpy as np
import scipy

from ccopt.data.arrays import Floats, Mask

LEAST_SHARE = 0.1  # Failures alone are too few to show their own autocorrelation.
FIRST_LAGS = 16  # Nearly always enough for independent samples, and far cheaper than an FFT.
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
    if width == 1:
        centred = worst.astype(float) - rate
    else:
        means = worst[: len(worst) // width * width].reshape(-1, width).mean(axis=1)
        centred = means - means.mean()
    variance, lags = _long_run_variance(centred)
    time = variance * width / (rate * (1 - rate))
    # Independent samples keep their full size unless the excess is beyond their own noise.
    noise = 2 * math.sqrt((lags + (width > 1)) / len(centred))
    return time if time > 1 + min(2.5 * noise, 1) else 1.0


def _beta_quantile(a: float, b: float, share: float) -> float:
    return float(scipy.special.betaincinv(a, b, share))  # SciPy loads that module on first use.


def _worst_samples(distances: Floats, fraction: float) -> Mask:
    """About the nearest `fraction` of the samples. Ties stay together, whatever their order."""
    rank = int(fraction * (len(distances) - 1))
    level = np.partition(distances, rank)[rank]
    within = distances <= level
    if share(within, None) > 2 * fraction - 1e-9 and (below := distances < level).any():
        return below
    return within


def _long_run_variance(centred: Floats) -> tuple[float, int]:
    """The sum of autocovariances over Geyer's initial positive sequence, and its last lag."""
    for lags in (min(FIRST_LAGS, len(centred)), len(centred)):
        products = _lagged_products(centred, lags // 2 * 2)
        pairs = products[::2] + products[1::2]
        if len(ends := (pairs <= 0).nonzero()[0]):
            break
    kept = max(int(ends[0]), 1) if len(ends) else len(pairs)
    return float(2 * pairs[:kept].sum() - products[0]) / len(centred), 2 * kept - 1


def _lagged_products(series: Floats, lags: int) -> Floats:
    """The sums of `series[t] * series[t + lag]`, for each lag below `lags`."""
    if lags <= FIRST_LAGS:
        return np.correlate(np.concatenate([series, np.zeros(lags - 1)]), series)
    size = 1 << (2 * len(series) - 1).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(series, size)) ** 2, size)[:lags]
