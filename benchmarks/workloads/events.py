"""A fixed event of ten rows in ten dimensions, analysed at p = 1 and norm 2."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import ccopt


@dataclass(frozen=True)
class EventWorkload:
    A: np.ndarray
    b: np.ndarray
    samples: np.ndarray
    radius: float = 0.001

    @classmethod
    def of(cls, n: int, seed: int) -> "EventWorkload":
        rng = np.random.default_rng(seed)
        A = rng.normal(size=(10, 10))
        return cls(A, 2.5 * np.linalg.norm(A, axis=1), rng.normal(size=(n, 10)))

    def worst_case(self) -> float:
        event, ball = ccopt.LinearEvent(self.A, self.b), ccopt.Wasserstein(radius=self.radius)
        return ccopt.worst_case(event, self.samples, ball).risk

    def worst_case_by_hand(self) -> float:
        prices = self._prices()
        return float(np.interp(self.radius, prices, np.linspace(0, 1, len(prices))))

    def recommend_radius(self) -> float:
        event = ccopt.LinearEvent(self.A, self.b)
        return ccopt.recommend_radius(event, self.samples, independent=True).radius

    def recommend_radius_by_hand(self) -> float:
        prices, n = self._prices(), len(self.samples)
        failures = np.count_nonzero(prices == 0) - 1
        bound = stats.beta.ppf(0.95, failures + 1, n - failures)
        return float(np.interp(bound, np.linspace(0, 1, n + 1), prices))

    def validate(self) -> float:
        event = ccopt.LinearEvent(self.A, self.b)
        return ccopt.validate(event, self.samples, independent=True).interval[1]

    def validate_by_hand(self) -> float:
        """Clopper-Pearson intervals, jointly and by row; the joint one's upper end."""
        fails, n = self.samples @ self.A.T > self.b, len(self.samples)
        failures = np.append(fails.any(axis=1).sum(), fails.sum(axis=0))
        ends = stats.beta.ppf(
            [[0.025], [0.975]], [failures, failures + 1], [n - failures + 1, n - failures]
        )
        return float(ends[1, 0])

    def _prices(self) -> np.ndarray:
        """What it costs to make the nearest 0, 1, 2, ... samples fail."""
        distances = ((self.b - self.samples @ self.A.T) / np.linalg.norm(self.A, axis=1)).min(
            axis=1
        )
        return np.append(0, np.sort(np.maximum(distances, 0)).cumsum() / len(distances))
