"""The arguments that every post-solve function shares, checked in one place."""

from typing import Any

from ccopt.data.arrays import Floats
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import InputError
from ccopt.data.samples import Samples, as_samples
from ccopt.geometry.events import check_event


def check_ball(ball: Any) -> Wasserstein:
    if not isinstance(ball, Wasserstein):
        raise InputError(
            f"ball must be a Wasserstein, not {type(ball).__name__}. "
            "Write ccopt.Wasserstein(radius=...)."
        )
    return ball


def measure(event: Any, data: Any, ball: Any, weights: Any) -> tuple[Samples, Floats]:
    """The checked samples, and their signed distances to failure."""
    event, ball, samples = check_event(event), check_ball(ball), as_samples(data, weights)
    return samples, event.signed_distances(samples, ball)
