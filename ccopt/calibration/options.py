"""How a calibration is carried out, beyond the settings of a solve."""

from dataclasses import dataclass
from numbers import Integral

from ccopt.data.errors import InputError


@dataclass(frozen=True)
class Options:
    n_jobs: int | None = None
    calibrate_on: str = "model"
    calibration: str = "folds"

    def __post_init__(self) -> None:
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise InputError(
                f"n_jobs is {self.n_jobs!r}. Give the number of folds to solve at once, or -1 for "
                "one per processor."
            )
        if self.calibrate_on not in ("model", "relaxation"):
            raise InputError(
                f'calibrate_on is {self.calibrate_on!r}, but must be "model" or "relaxation".'
            )
        if self.calibration not in ("folds", "holdout"):
            raise InputError(
                f'calibration is {self.calibration!r}, but must be "folds" or "holdout".'
            )
        if (self.calibrate_on, self.calibration) == ("relaxation", "holdout"):
            raise InputError(
                'calibration="holdout" returns the decision that it tested, so it cannot work on '
                'the relaxation. Give calibrate_on="model", or calibration="folds".'
            )
