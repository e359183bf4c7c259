"""The rule itself, and the functions for a fixed event. Shuffled inputs must change nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import ccopt
from ccopt import ClassifierEvent, DistanceEvent, LinearEvent, SampleError, Wasserstein
from ccopt.data.labels import match

rng = np.random.default_rng(0)
HOURS = pd.date_range("2024-01-30", periods=120, freq="h")
FRAME = pd.DataFrame(rng.normal([0, 3, 6], [1, 2, 3], (120, 3)), HOURS, ["a", "b", "c"])
BALL = Wasserstein(0.01)
SIDES = ("Ours", "theirs")


def shuffled(data, seed):
    """The same labelled numbers, in another order along every axis."""
    for axis in range(data.ndim):
        data = data.sample(frac=1, axis=axis, random_state=seed)
    return data


@pytest.mark.parametrize("form", [tuple, pd.Index])
@pytest.mark.parametrize(
    ("ours", "theirs", "order"),
    [
        ("abc", "cab", [1, 2, 0]),
        ([0, 1, 2], [2, 0, 1], [1, 2, 0]),
        ("abc", "abc", None),
        ("abc", "xyz", None),
        ("aab", "aab", None),
        ([0, 1, 2], [1, 2, 3], None),
        ([2, 2, 0], [0, 1, 2], None),
        ([0, 1, 2], "abc", None),
    ],
)
def test_the_rule(form, ours, theirs, order):
    found = match(form(list(ours)), form(list(theirs)), SIDES)
    assert (None if found is None else found.tolist()) == order


@pytest.mark.parametrize("form", [tuple, pd.Index])
@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        ("abc", "abC", "'c' is only in ours, and 'C' is only in theirs"),
        ([1, 2, 3], [2, 3, 4], "1 is only in ours"),
        ("ab", "abc", "'c' is only in theirs"),
        ("aab", "aba", "'a' is repeated"),
        ("aab", "abc", "'c' is only in theirs"),
    ],
)
def test_what_the_rule_refuses(form, ours, theirs, cause):
    with pytest.raises(SampleError, match=f"{cause}.*by position.*to_numpy"):
        match(form(list(ours)), form(list(theirs)), SIDES)


def test_instants_match_across_zones_and_resolutions():
    utc = HOURS.tz_localize("UTC")
    other = utc.tz_convert("Asia/Tokyo").as_unit("s")
    assert match(utc, other, SIDES) is None
    assert match(utc, other[::-1], SIDES).tolist() == list(range(120))[::-1]


def test_stretches_of_a_default_index_go_by_position():
    assert match(pd.RangeIndex(2, 9), pd.RangeIndex(1, 8), SIDES) is None


@pytest.mark.parametrize("seed", range(3))
def test_rows_columns_limits_weights_and_groups(seed):
    A = pd.DataFrame([[1.0, 2, 0], [0, -1, 1]], ["north", "south"], FRAME.columns)
    b = FRAME @ A.T + rng.normal([1, 2], 1, (120, 2))
    weights = pd.Series(rng.random(120), HOURS)
    groups = pd.Series(np.arange(120) // 40, HOURS)
    failed = (b < FRAME @ A.T).any(axis=1)
    event = LinearEvent(shuffled(A, seed), shuffled(b, seed + 1))
    samples, given = shuffled(FRAME, seed + 2), shuffled(weights, seed + 3)
    rates = ccopt.validate(event, samples, weights=given, by=shuffled(groups, seed + 4))
    assert rates.rate == approx(weights[failed].sum() / weights.sum())
    assert {k: r.failures for k, r in rates.by_group.items()} == dict(failed.groupby(groups).sum())

    scale = pd.Series([1.0, 2, 5], FRAME.columns)
    plain = LinearEvent(A.to_numpy(), b.to_numpy(), names=list(A.index))
    ball = Wasserstein(0.01, scale=scale.tolist())
    want = ccopt.worst_case(plain, FRAME.to_numpy(), ball, weights=weights.to_numpy())
    ball = Wasserstein(0.01, scale=shuffled(scale, seed))
    got = ccopt.worst_case(event, samples, ball, weights=given)
    assert (got.risk, got.by_row) == (approx(want.risk), approx(want.by_row))


def test_one_row_with_a_series_of_limits():
    limits = FRAME["a"] + np.where(np.arange(120) < 30, -0.01, 0.01)
    assert ccopt.validate(LinearEvent([1, 0, 0], limits[::-1]), FRAME).rate == approx(0.25)


def test_limits_follow_the_names_of_rows():
    event = LinearEvent(np.eye(2), pd.Series({"s": 10, "n": 1}), names=["n", "s"])
    assert event.b.tolist() == [1, 10]


@pytest.mark.parametrize("seed", range(2))
def test_distances_projections_and_classes(seed):
    distance, nearest = 1 - FRAME["a"], FRAME.assign(a=1.0)
    plain = DistanceEvent(distance.to_numpy(), project=nearest.to_numpy())
    event = DistanceEvent(shuffled(distance, seed), project=shuffled(nearest, seed + 3))
    want, got = (ccopt.worst_case(e, FRAME, BALL) for e in (plain, event))
    assert got.distances.tolist() == distance.tolist()
    assert got.distribution.atoms.tolist() == want.distribution.atoms.tolist()

    coef = shuffled(pd.Series([0.0, 1, 0], FRAME.columns), seed)
    correct = ClassifierEvent(coef, -3, shuffled(FRAME["b"] > 3, seed))
    assert ccopt.validate(correct, FRAME).failures == 0


LATER = pd.Series(1.0, HOURS + pd.Timedelta(hours=1))
MISSPELT = pd.Series([1.0, 1, 1], ["a", "b", "C"])


@pytest.mark.parametrize(
    "call",
    [
        lambda: ccopt.validate(LinearEvent([1, 0, 0], LATER), FRAME),
        lambda: ccopt.validate(LinearEvent([1, 0, 0], 1), FRAME, weights=LATER),
        lambda: ccopt.validate(LinearEvent([1, 0, 0], 1), FRAME, by=LATER),
        lambda: ccopt.validate(DistanceEvent(LATER), FRAME),
        lambda: ccopt.validate(ClassifierEvent([1, 0, 0], 0, LATER), FRAME),
        lambda: ccopt.validate(LinearEvent(MISSPELT, 1), FRAME),
        lambda: ccopt.validate(LinearEvent(MISSPELT.set_axis(list("ABC")), 1), FRAME),
        lambda: LinearEvent(FRAME.cov(), MISSPELT),
        lambda: ccopt.worst_case(LinearEvent([1, 0, 0], 1), FRAME, Wasserstein(1, scale=MISSPELT)),
        lambda: ccopt.gaussian_worst_case(LinearEvent([1, 0, 0], 1), MISSPELT, FRAME.cov(), BALL),
    ],
)
def test_labels_that_overlap_in_part_are_refused(call):
    with pytest.raises(SampleError, match=r"cannot be matched by label.*by position"):
        call()


def test_groups_may_cover_more_than_the_samples():
    groups = pd.Series(np.arange(120) // 40, HOURS)
    rates = ccopt.validate(LinearEvent([1, 0, 0], 1), FRAME.iloc[[100, 0, 0]], by=groups)
    assert {k: rate.count for k, rate in rates.by_group.items()} == {0: 2, 2: 1}


def test_a_scale_with_repeated_labels():
    ball = Wasserstein(scale=pd.Series([1, 2, 3], list("aab"))).with_radius(1)
    assert pickle.loads(pickle.dumps(ball)).scales(3, list("aab")).tolist() == [1, 2, 3]
    with pytest.raises(SampleError, match="repeated"):
        ball.scales(3, list("aba"))


@pytest.mark.parametrize("seed", range(3))
def test_gaussian(seed):
    a, mean, covariance = pd.Series([1.0, -2, 0.5], FRAME.columns), FRAME.mean(), FRAME.cov()
    want = stats.norm(a @ mean, np.sqrt(a @ covariance @ a)).cdf(1)
    event, mixed = LinearEvent(shuffled(a, seed), 1), shuffled(covariance, seed + 1)
    mixed = mixed.sample(frac=1, random_state=seed + 5)
    for centre in (shuffled(mean, seed + 2), mean[mixed.columns].to_numpy()):
        assert ccopt.gaussian_worst_case(event, centre, mixed, BALL).nominal_probability == approx(
            want
        )


EVENT = LinearEvent(pd.Series({"c": 1.0, "a": -2, "b": 0}), 7)
FAILED = FRAME["c"] - 2 * FRAME["a"] > 7


def test_polars():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"time": HOURS.to_numpy(), **{k: FRAME[k].to_numpy() for k in "bca"}})
    for data in (frame, frame.with_columns(pl.col("time").cast(pl.Date))):
        rates = ccopt.validate(EVENT, data, by="month")
        assert [r.failures for r in rates.by_group.values()] == [
            FAILED[:48].sum(),
            FAILED[48:].sum(),
        ]
        assert ccopt.validate(LinearEvent([0, 1, -2], 7), data).failures == FAILED.sum()
    zoned = frame.with_columns(pl.col("time").dt.replace_time_zone("Asia/Tokyo"))
    weights = FAILED.tz_localize("Asia/Tokyo")[::-1]
    assert ccopt.validate(EVENT, zoned, weights=weights).rate == 1
    with_text = frame.with_columns(site=pl.lit("york"))
    assert ccopt.validate(EVENT, with_text, by="site").by_group["york"].failures == FAILED.sum()
    with pytest.raises(SampleError, match=r"Drop text.*\['site'\]"):
        ccopt.validate(EVENT, with_text)
    with pytest.raises(SampleError, match="real numbers"):
        ccopt.validate(LinearEvent([1], 0), frame["time"])


def test_xarray():
    xr = pytest.importorskip("xarray")
    array = xr.DataArray(FRAME, dims=("time", "site"))
    for data in (array, array.T, array.T.rename(time="scenarios", site="time")):
        assert ccopt.validate(EVENT, data).failures == FAILED.sum()
    weights = xr.DataArray(FAILED[::-1], dims="time")
    assert ccopt.validate(EVENT, array.T, weights=weights).rate == 1
    for dims in (("x", "y"), ("day", "hour")):
        with pytest.raises(SampleError, match='Name that one "sample"'):
            ccopt.validate(EVENT, xr.DataArray(FRAME, dims=dims))
