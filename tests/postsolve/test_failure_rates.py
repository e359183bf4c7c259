import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ccopt
from benchmarks.post_solve import autoregressive
from ccopt import LinearEvent, validate

BAND = LinearEvent([[2], [-1]], [10, 0], names=["high", "low"])
SERIES = pd.DataFrame({"z": [1, 6, 8, -1, 5, 0, 7, 2]}, pd.date_range("2024-01-29", periods=8))


def test_by_hand():
    result = pickle.loads(pickle.dumps(validate(BAND, SERIES, by="month", independent=True)))
    assert (result.rate, result.failures, result.count, result.longest_run) == (0.5, 4, 8, 3)
    assert (result.mean_excess, result.max_excess) == (13 / 4, 6)
    assert result.interval == pytest.approx(tuple(stats.binomtest(4, 8).proportion_ci()))
    one_sided = stats.binomtest(4, 8, alternative="less").proportion_ci()
    assert result.upper_bound == pytest.approx(one_sided.high)
    assert {k: (r.failures, r.longest_run) for k, r in result.by_row.items()} == {
        "high": (3, 2),
        "low": (1, 1),
    }
    assert {k: r.rate for k, r in result.by_group.items()} == {1: 2 / 3, 2: 2 / 5}
    assert result.to_frame().loc[("row", "high"), "max_excess"] == 6
    assert "50% (4 of 8)" in str(result)


@pytest.mark.parametrize(
    ("samples", "by"),
    [
        (SERIES.to_numpy(), [1, 1, 1, 2, 2, 2, 2, 2]),
        (SERIES, lambda time: time.month),
        (SERIES, SERIES.index.to_period("M")),
        (SERIES, SERIES.index.to_series().dt.month[::-1]),
        (SERIES.assign(period=list("aaabbbbb")), "period"),
        (SERIES.assign(period=list("aaabbbbb")).set_index("period"), "period"),
    ],
)
def test_ways_to_name_groups(samples, by):
    assert [r.rate for r in validate(BAND, samples, by=by).by_group.values()] == [2 / 3, 2 / 5]


@pytest.mark.parametrize(
    ("by", "message"),
    [([1, 2], "one label per sample"), ("season", "matches no"), ([None, *"abcdefg"], "sample 0")],
)
def test_bad_groups(by, message):
    with pytest.raises(ccopt.InputError, match=message):
        validate(BAND, SERIES, by=by)


def test_a_run_does_not_jump_over_other_groups():
    result = validate(BAND, [9, 1, 9, 1, 9], by=list("ababa"))
    assert (result.by_group["a"].failures, result.by_group["a"].longest_run) == (3, 1)


def test_weights():
    result = validate(BAND, [6, 1, 9, 1], weights=[1, 2, 0, 1], by=list("aabc"))
    assert (result.rate, result.failures, result.max_excess) == (0.25, 1, 2)
    assert result.n == pytest.approx(16 / 6)
    assert {k: r.rate for k, r in result.by_group.items()} == pytest.approx({"a": 1 / 3, "c": 0})


def test_none_or_all_fail():
    assert validate(BAND, np.ones(100)).interval == pytest.approx((0, 1 - 0.025**0.01))
    assert validate(BAND, [-1]).interval == pytest.approx((0.025, 1))


def test_each_row_gets_its_own_autocorrelation():
    rng = np.random.default_rng(0)
    samples = np.c_[rng.normal(size=5000), autoregressive(rng, 5000)]
    first, second = validate(LinearEvent(np.eye(2), [1, 1.6]), samples).by_row.values()
    assert first.n == 5000
    assert second.n < 1200


def test_intervals_cover_on_a_time_series():
    rng, event = np.random.default_rng(0), LinearEvent([1], stats.norm.isf(0.1))
    results = [validate(event, autoregressive(rng, 1000)) for _ in range(400)]
    assert 0.93 <= np.mean([r.interval[0] <= 0.1 <= r.interval[1] for r in results]) <= 0.99
