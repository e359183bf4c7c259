"""A day that takes only *firm* wind: caps so low that every farm reaches its own, within the risk.

It needs no reserve. A `Dispatch` cannot see that, because it draws its ball around the capped
errors, where any radius calls for some. Here the ball lies around the true errors.
"""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from ccopt import Result, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain

from .bounds import error_bounds
from .day_steps import Step
from .deadline import Deadline
from .farms import by_farm
from .grid import Floats
from .outages import Flows, Outages
from .safe_set import SafeSet


@dataclass(frozen=True, eq=False)
class FirmStep(Step):
    @classmethod
    def of(cls, certain: Step, proof: Result) -> "FirmStep":
        """From a deterministic step whose caps are at most the levels that `proof` certifies."""
        flow, wind = certain.flows.scheduled, certain.wind
        flows = Flows(flow, np.zeros((len(flow), len(wind.caps))))
        return cls(replace(certain.schedule, result=proof), wind, flows)

    def safe_set(self, capacity: Floats, outages: Outages | None, groups: Floats) -> SafeSet:
        none = np.zeros(len(capacity))
        return SafeSet(np.zeros((0, len(none))), np.zeros(0), none, none, groups)


def firm_levels(
    model: dict[str, Any], deadline: Deadline, **options: Any
) -> tuple[Floats | None, Result]:
    """By farm, the MW of the largest sum that all reach together. `model` is as for `Dispatch`."""
    farms = model["farms"]
    errors, level = by_farm(model["errors"], farms.index), cp.Variable(len(farms), name="firm")
    bounds = tuple(error_bounds(farms, errors))
    wind = farms["forecast"].to_numpy(float) + Uncertain(errors, bounds=bounds)
    chance: Any = {"risk": model["risk"], "ball": model["ball"] or Wasserstein()}
    reached = ChanceConstraint({"firm wind": level <= wind}, name="limits", **chance)
    result = deadline.solve(cp.Problem(cp.Maximize(cp.sum(level)), [reached]), **options)
    return None if result.objective is None else np.asarray(level.value).clip(0), result
