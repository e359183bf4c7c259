import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ccopt
from ccopt import ClassifierEvent, DistanceEvent, LinearEvent, Wasserstein, worst_case
from ccopt.data.samples import as_samples


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize(
    ("rows", "norm", "dual"), [(1, 1, math.inf), (7, 2, 2), (150, math.inf, 1)]
)
def test_every_layout_gives_the_plain_formula(form, rows, norm, dual):
    rng = np.random.default_rng(0)
    A = np.eye(rows, 150) + rng.normal(size=(rows, 150)) * (rng.random((rows, 150)) < 0.01)
    samples, b = rng.normal(size=(1000, 150)), rng.uniform(2, 5, (1000, rows))
    ball, event = Wasserstein(0.1, 1, norm, rng.uniform(1, 2, 150)), LinearEvent(form(A), b)
    plain = (b - samples @ A.T) / np.linalg.norm(A * ball.scale, dual, axis=1)
    distances = event.signed_distances(as_samples(samples), ball)
    nearest = event.nearest(as_samples(samples), ball, np.arange(1000))
    assert np.allclose(distances, plain.min(axis=1))
    assert (nearest == plain.argmin(axis=1)).all()
    assert ccopt.validate(event, samples).failures == (plain.min(axis=1) < 0).sum()
    result = worst_case(event, samples, ball)
    slack = b[result.distribution.origins] - result.distribution.atoms @ A.T
    assert result.distribution.weights @ (slack.min(axis=1) > 1e-9) == pytest.approx(
        result.probability
    )


def test_a_coordinate_of_scale_zero_stays():
    result = worst_case(LinearEvent([1, 1], 3), [[0, 1]], Wasserstein(9, scale=[1, 0]))
    assert result.distribution.atoms.tolist() == [[2, 1]]


def test_one_row_takes_a_limit_per_sample():
    assert ccopt.validate(LinearEvent([1], [0, 5, 5]), [1, 2, 3]).failures == 1
    with pytest.raises(ccopt.SampleError, match="for 3 samples, but there are 2"):
        ccopt.validate(LinearEvent([1], [0, 5, 5]), [1, 2])


def test_pandas_labels_are_matched_by_name():
    A = pd.DataFrame({"north": [1, 0], "south": [0, 1]}, index=["n", "s"])
    event = LinearEvent(A, pd.Series({"s": 10, "n": 1}))
    samples = pd.DataFrame({"south": [5, 5, 11], "east": 99, "north": [0, 2, 2]})
    rates = ccopt.validate(event, samples).by_row
    assert {name: rate.failures for name, rate in rates.items()} == {"n": 2, "s": 1}
    with pytest.raises(ccopt.SampleError, match="north"):
        ccopt.validate(event, samples.drop(columns="north"))


def test_repeated_names_stay_apart():
    event = LinearEvent([[1], [1]], [1, 2], names=["line", "line"])
    assert [rate.failures for rate in ccopt.validate(event, [1, 2, 3]).by_row.values()] == [2, 1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LinearEvent([np.nan], 1), "NaN or inf"),
        (lambda: LinearEvent(sparse.csr_array([[np.inf]]), 1), "NaN or inf"),
        (lambda: LinearEvent([1], np.nan), "b holds NaN"),
        (lambda: LinearEvent([], []), "one row per inequality"),
        (lambda: LinearEvent(np.ones((2, 2, 2)), 1), "must be a matrix"),
        (lambda: LinearEvent(np.eye(2), [1, 2, 3]), r"shape \(2,\)"),
        (lambda: LinearEvent([["a"]], 1), "real numbers"),
        (lambda: LinearEvent(np.eye(2), 1, names=["a"]), "one name per row"),
        (lambda: ClassifierEvent([0], 0, [1, -1]), "nothing is classified"),
        (lambda: ClassifierEvent(np.eye(2), 0, [1, -1]), "binary classifier"),
        (lambda: ClassifierEvent([1], 0, [0, 1, 2]), "two classes"),
        (lambda: ClassifierEvent([1], 0, [1, np.nan]), "none missing"),
        (lambda: ClassifierEvent([1], 0, ["a", "a"]), "positive class"),
        (lambda: ClassifierEvent([1], 0, ["a", "b"], positive="c"), "positive class"),
        (lambda: ccopt.validate(DistanceEvent([1, 2]), [1, 2, 3]), "each of the 3 samples"),
        (lambda: ccopt.validate(DistanceEvent([np.nan]), [1]), "NaN"),
        (lambda: worst_case(DistanceEvent([1]), [1], Wasserstein(1)).distribution, "project="),
    ],
)
def test_bad_events(build, message):
    with pytest.raises(ccopt.InputError, match=message):
        build()


@pytest.mark.parametrize("classes", [(-1, 1), (0, 1), (False, True), ("ham", "spam"), (1, 2)])
def test_classifier_by_hand(classes):
    event = ClassifierEvent([[3, 4]], [-5], np.array(classes)[[1, 1, 0, 0]])
    result = worst_case(event, [[2, 1], [0, 0], [-1, -0.5], [3, 4]], Wasserstein(0.5))
    assert result.distances == pytest.approx([1, -1, 2, -4])
    assert result.by_row == pytest.approx({"positive class": 0.25, "negative class": 0.125})


def test_classes_share_one_budget():
    """The density is pooled. Section 5.1's weights α^((p+1)/p) come out 29% low."""
    distances, labels = (np.arange(5000) + 0.5) / 5000, np.repeat([1, -1], 5000)
    event = ClassifierEvent([1], 0, labels)
    exact = worst_case(event, np.r_[distances, -distances], Wasserstein(0.001)).regularizer
    assert exact == pytest.approx(math.sqrt(2 * (0.5 + 0.5) * 0.001), rel=1e-4)
    assert math.sqrt(2 * (0.5**2 + 0.5**2) * 0.001) / exact == pytest.approx(0.707, abs=0.001)


def test_a_disc_given_by_its_distances():
    event = DistanceEvent(
        lambda z: np.maximum(5 - np.linalg.norm(z, axis=1), 0),
        project=lambda z: 5 * z / np.linalg.norm(z, axis=1, keepdims=True),
    )
    result = worst_case(event, [[0, 4], [3, 0], [6, 8], [0, 1]], Wasserstein(0.5))
    result = pickle.loads(pickle.dumps(result))
    assert (result.nominal_probability, result.probability) == pytest.approx((0.75, 0.375))
    assert result.distribution.atoms.tolist() == [[0, 5], [3, 0], [6, 8], [0, 1], [5, 0]]
