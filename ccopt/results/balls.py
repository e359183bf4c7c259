"""The ball of a solve, as users would write it."""

from dataclasses import replace

from ccopt.data.ball import Wasserstein
from ccopt.data.labels import LabelledNumbers
from ccopt.geometry.events import LinearEvent
from ccopt.program.chance import Chance


def final_ball(chance: Chance) -> Wasserstein:
    """The sides of a box are in the order of the coordinates, and keep their columns' names."""
    support, ball, samples = chance.samples.support, chance.asked, chance.samples
    if support is None:
        return ball
    if not support.is_box:
        return replace(ball, support=LinearEvent(*support.faces(), fitted_to=samples))
    sides, labels = (support.lower.tolist(), support.upper.tolist()), samples.labels
    if all(source.columns for source in samples.sources) and len(set(labels)) == len(labels):
        return replace(ball, support=tuple(LabelledNumbers.of(side, labels) for side in sides))
    return replace(ball, support=sides)
