"""A result does not change when the caller reuses an array, however large that is."""

import pickle

import numpy as np
import pytest

from ccopt import DistanceEvent, InputError, LinearEvent, SampleError, Wasserstein, worst_case

BALL = Wasserstein(0.01)


@pytest.fixture(autouse=True)
def _all_are_large(monkeypatch):
    monkeypatch.setattr("ccopt.data.borrowed.SNAPSHOT_ENTRIES", 0)


@pytest.fixture(params="CF")
def samples(request):
    return np.random.default_rng(0).normal(size=(500, 3)).copy(request.param)


@pytest.mark.parametrize("name", ["by_row", "moved_rows", "distribution"])
@pytest.mark.parametrize(
    "edit",
    [lambda z: z[:, [1, 0, 2]], lambda z: z[::-1], np.negative, lambda z: z + (z == z[7, 2])],
)
def test_overwritten_samples_are_refused(samples, edit, name):
    event = LinearEvent(np.eye(3)[:2], 2)
    read, unread = (worst_case(event, samples, BALL) for _ in range(2))
    known = getattr(read, name)
    samples[:] = edit(samples).copy()
    assert getattr(read, name) is known
    with pytest.raises(InputError, match="overwritten"):
        getattr(unread, name)


@pytest.mark.parametrize("name", ["A", "b", "points"])
def test_so_are_the_arrays_of_an_event(samples, name):
    arrays = {"A": np.eye(3), "b": np.tile([2, 3, np.inf], (500, 1)), "points": samples + 1}
    event = LinearEvent(arrays["A"], arrays["b"])
    if name == "points":
        event = DistanceEvent(2 - samples[:, 0], project=arrays["points"])
    worst = worst_case(event, samples, BALL)
    kept = pickle.loads(pickle.dumps(worst))
    arrays[name][0, 0] += 1
    assert kept.distribution.weights[kept.distribution.failed].sum() == pytest.approx(worst.risk)
    with pytest.raises(InputError, match="overwritten"):
        _ = worst.distribution


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_checksum_finds_what_is_not_finite(samples, bad):
    samples[321, 1] = bad
    with pytest.raises(SampleError, match="sample 321"):
        worst_case(LinearEvent([1, 0, 0], 2), samples, BALL)
