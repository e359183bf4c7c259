import numpy as np
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from ccopt import CcoptError
from ccopt.models.classifier import RobustClassifier


def two_clouds(n, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    return rng.normal(size=(n, 2)) * [1, 3] + np.outer(y, [2.5, 2]) + 10, y


def worst_case_error(X, y, weights, intercept, radius):
    """At p = 1: the budget moves the nearest samples onto the boundary."""
    distance = (2 * y - 1) * (X @ weights + intercept) / np.linalg.norm(weights)
    prices = np.sort(distance[distance > 0]).cumsum() / len(y)
    moved = np.interp(radius, np.append(0, prices), np.arange(len(prices) + 1))
    return np.mean(distance <= 0) + moved / len(y)


def test_two_points_by_hand():
    # At p = inf, only a boundary within 0.01 of the middle keeps both classes safe.
    X, y = [[0.0], [0.0], [2.0], [2.0]], ["no", "no", "yes", "yes"]
    classifier = RobustClassifier(radius=0.99, p=np.inf).fit(X, y)
    assert classifier.worst_case_risk_ == 0
    assert list(classifier.predict([[0.98], [1.02]])) == ["no", "yes"]


def test_risk_is_the_boundarys_own_and_close_to_brute_force():
    X, y = two_clouds(60)
    classifier = RobustClassifier(radius=0.02).fit(X, y)
    own = worst_case_error(X, y, classifier.coef_[0], classifier.intercept_[0], 0.02)
    assert classifier.worst_case_risk_ == approx(own)
    angles = np.linspace(-1, 1.5, 80)
    least = min(
        worst_case_error(X, y, weights, shift - X.mean(axis=0) @ weights, 0.02)
        for weights in np.column_stack([np.cos(angles), np.sin(angles)])
        for shift in np.linspace(-1, 1, 60)
    )
    assert own == approx(least, abs=0.01)


def test_error_is_near_the_bayes_rate_in_any_units():
    (X, y), (X_new, y_new) = two_clouds(200), two_clouds(20_000, seed=1)
    classifier = RobustClassifier(tolerance=0.01).fit(X, y)
    assert 1 - classifier.score(X_new, y_new) < 0.098 + 0.025
    rescaled = clone(classifier).fit(1e4 * X, y)
    assert rescaled.radius_ == approx(1e4 * classifier.radius_)
    assert rescaled.worst_case_risk_ == approx(classifier.worst_case_risk_, abs=0.01)


def test_useless_features_give_the_larger_class():
    classifier = RobustClassifier().fit(np.ones((10, 2)), [0] * 7 + [1] * 3)
    assert classifier.worst_case_risk_ == approx(0.3)
    assert list(classifier.predict([[1, 1], [9, -9]])) == [0, 0]


@pytest.mark.parametrize(
    ("options", "X", "y", "cause"),
    [
        ({}, [[0], [1], [2]], [0, 1, 2], "OneVsRest"),
        ({}, [[0], [np.nan]], [0, 1], "NaN"),
        ({"radius": 0}, [[0], [1]], [0, 1], "positive"),
        ({"radius": "auto"}, [[0], [1]], [0, 1], "rate"),
        ({"tolerance": 0}, [[0], [1]], [0, 1], "tolerance"),
    ],
)
def test_classifier_mistakes_are_named(options, X, y, cause):
    with pytest.raises(CcoptError, match=cause):
        RobustClassifier(**options).fit(X, y)


def test_scikit_learns_own_checks_pass():
    checks = check_estimator(RobustClassifier(method="cvar", tolerance=0.1), on_skip=None)
    assert {check["status"] for check in checks} - {"skipped"} == {"passed"}
