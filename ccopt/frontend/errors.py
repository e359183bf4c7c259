"""What both front ends say when they refuse a model."""

from ccopt.data.errors import ModelError

# The way out for a model that `solve` refuses, with what that way needs in its turn.
OTHER_SOLVER = (
    "give each chance constraint a numeric radius, as in `ball=ccopt.Wasserstein(radius=...)`, and "
    'solve `reformulate(model, method="cvar")` with a solver that takes it'
)


def new_samples_error(name: str) -> ModelError:
    return ModelError(
        f"{name} is uncertain, so nothing can be assigned to it. For other samples, call "
        "`.update(samples)` on the Uncertain. To check a decision on them, use "
        "result[constraint].validate(samples)."
    )


def equality_error(place: str) -> ModelError:
    return ModelError(
        f"{place} is an equality, which no ball of distributions can keep. Match coefficients in "
        "ordinary constraints instead: for `p + alpha * xi == demand + xi`, write `p == demand` "
        "and `alpha == 1`."
    )


def not_affine_error(place: str, cause: str) -> ModelError:
    return ModelError(
        f"{place} is not affine in the uncertainty and in the decisions: {cause}. Compute "
        "nonlinear functions of the samples beforehand, as columns of their own, and write an "
        "absolute value or a maximum as several rows."
    )


def misplaced_error(uncertain: str, place: str) -> ModelError:
    return ModelError(
        f"The Uncertain {uncertain} appears in {place}, but has a meaning only inside a "
        "ChanceConstraint. Move the row into one, or use the samples' mean. For an uncertain cost, "
        "minimise a variable that a chance constraint keeps above that cost."
    )


def no_uncertainty_error(name: str) -> ModelError:
    return ModelError(
        f"The chance constraint {name} mentions no Uncertain. Wrap the samples in Uncertain(...), "
        "or write its rows as ordinary constraints."
    )


def no_event_error(variable: str, name: str) -> ModelError:
    return ModelError(
        f"{variable} has no value, so {name} has no event yet. Solve the model, or set `.value`."
    )


def stale_error(parameter: str, more: str = "") -> ModelError:
    return ModelError(
        f"{parameter} has changed since `reformulate` built its value into this model. Call "
        f"`reformulate` again{more}."
    )
