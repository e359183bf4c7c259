"""The ball of a solve, as users would write it."""

from dataclasses import replace

from ccopt.data.ball import Wasserstein
from ccopt.geometry.events import LinearEvent
from ccopt.program.chance import Chance


def final_ball(chance: Chance) -> Wasserstein:
    """Its support and scale go by label where the samples have labels, and else by position."""
    support, ball, samples = chance.samples.support, chance.asked, chance.samples
    if support is None:
        return ball
    if not support.is_box:
        return replace(ball, support=LinearEvent(*support.faces(), fitted_to=samples))
    return replace(ball, support=(support.lower, support.upper))
