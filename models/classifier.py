"""A linear classifier that minimises its worst-case error rate over a Wasserstein ball.

Features can move but labels cannot. So a sample (x, y) with y = ±1 is written (y·x, y), which
makes "y·(w·x + r) ≥ 0" one affine row, and the last coordinate gets a scale of 0.
"""

from typing import Any, Literal, Self

import cvxpy as cp
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ccopt import InputError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, least_risk
from ccopt.data.labels import aligned

_LARGEST_WEIGHT = 100  # Of a standardised feature, against 1 along the line between class means.
_NEGLIGIBLE = 1e-12  # Class means that are closer than this give no direction.
_SIDES = ("The rows of X", "those of y")  # How a message names labels that do not match.


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier for two classes. It finds the least risk that it can certify.

    Args:
        radius: In the features' units, so standardise features that differ in kind. "rate" takes
            their typical standard deviation times n^(-(p+1)/(2p)). That constant is not
            calibrated: tune `radius` by cross-validation, and measure the error on held-out data.
        p, norm: As in `Wasserstein`.
        method: As in `solve`.
        tolerance: The search ends once the risk is known to within this.

    Attributes:
        coef_, intercept_: The boundary, as in scikit-learn's linear classifiers.
        radius_: The radius used.
        worst_case_risk_: The largest error rate over the ball around the training data.
    """

    def __init__(
        self,
        radius: float | Literal["rate"] = "rate",
        *,
        p: float = 1,
        norm: float = 2,
        method: str = "refine",
        tolerance: float = 0.002,
    ) -> None:
        self.radius = radius
        self.p = p
        self.norm = norm
        self.method = method
        self.tolerance = tolerance

    def fit(self, X: Any, y: Any) -> Self:
        X = aligned(X, None, _SIDES)  # A polars frame's dates leave its columns.
        y = aligned(y, _index(X), _SIDES)
        try:
            X, y = validate_data(self, X, y, dtype=float)
            check_classification_targets(y)
        except ValueError as error:
            raise InputError(str(error)) from None
        classes = np.unique(y)
        if len(classes) != 2:
            raise InputError(
                f"Only binary classification is supported, but y has {len(classes)} class(es). "
                "For more than two, wrap this in sklearn.multiclass.OneVsRestClassifier."
            )
        if not self.tolerance > 0:
            raise InputError(f"tolerance is {self.tolerance}, but must be positive. Try 0.002.")
        varies = np.ptp(X, axis=0) > 0
        centre, spread = X.mean(axis=0), np.where(varies, X.std(axis=0), 1.0)
        ball = Wasserstein(self._radius_for(X), self.p, self.norm, scale=np.append(1 / spread, 0))
        signs = np.where(y == classes[1], 1.0, -1.0)
        standardised = np.column_stack([(X - centre) / spread * varies, np.ones(len(X))])
        boundary, self.worst_case_risk_ = self._boundary(signs[:, None] * standardised, ball)
        self.coef_ = (boundary[:-1] * varies / spread)[None]
        self.intercept_ = boundary[-1] - self.coef_ @ centre
        self.classes_, self.radius_ = classes, ball.numeric_radius
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Positive where the prediction is `classes_[1]`."""
        check_is_fitted(self)
        features = tuple(getattr(self, "feature_names_in_", ())) or None
        X = aligned(X, features, ("The fitted features", "the columns of X"), axis=1, required=True)
        try:
            X = validate_data(self, X, dtype=float, reset=False)
        except ValueError as error:
            raise InputError(str(error)) from None
        return X @ self.coef_[0] + self.intercept_[0]

    def predict(self, X: Any) -> np.ndarray:
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the samples that are classified correctly."""
        index = _index(X)
        weights = aligned(sample_weight, index, ("The rows of X", "sample_weight"))
        return float(super().score(X, aligned(y, index, _SIDES), weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _radius_for(self, X: np.ndarray) -> float:
        if self.radius == "rate":
            exponent = (1 + 1 / Wasserstein(p=self.p).p) / 2
            return float(np.sqrt(X.var(axis=0).mean()) or 1.0) * len(X) ** -exponent
        if isinstance(self.radius, str) or not self.radius > 0:
            raise InputError(f'radius is {self.radius!r}. Give a positive number, or "rate".')
        return self.radius

    def _boundary(self, samples: np.ndarray, ball: Wasserstein) -> tuple[np.ndarray, float]:
        """The best (w, r) found and its worst-case risk; at worst, always the larger class."""
        signs = samples[:, -1]
        majority = np.append(np.zeros(samples.shape[1] - 1), 1.0 if signs.mean() > 0 else -1.0)
        majority_risk = float(np.mean(signs != majority[-1]))
        apart = samples[signs > 0, :-1].mean(axis=0) + samples[signs < 0, :-1].mean(axis=0)
        if np.linalg.norm(apart) <= _NEGLIGIBLE:
            return majority, majority_risk
        boundary = cp.Variable(samples.shape[1])
        correct = ChanceConstraint(
            [Uncertain(samples) @ boundary >= 0], risk=majority_risk / 2, ball=ball
        )
        along = apart / np.linalg.norm(apart) @ boundary[:-1]  # Fixing this rules out w = 0.
        problem = cp.Problem(
            cp.Minimize(0), [along == 1, cp.abs(boundary) <= _LARGEST_WEIGHT, correct]
        )
        gap = min(self.tolerance / majority_risk, 0.5)
        risk = least_risk(problem, correct, method=self.method, gap=gap)[correct].worst_case_risk
        if risk is None or risk >= majority_risk:
            return majority, majority_risk
        return np.asarray(boundary.value), risk


def _index(X: Any) -> Any:
    return X.index if hasattr(X, "iloc") else None
