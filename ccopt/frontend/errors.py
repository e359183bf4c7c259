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
        f"{place} is an equality, which holds for every outcome or almost never. Make it an "
        "ordinary constraint, outside the chance constraint, where its coefficients are matched."
    )


def not_affine_error(place: str, cause: str) -> ModelError:
    return ModelError(
        f"{place} is not affine in the uncertainty and in the decisions: {cause}. A chance row may "
        "add maxima and absolute values of such terms to its smaller side. Multiply a ratio's row "
        "by its positive denominator. Compute other functions of the samples beforehand, as "
        "columns of their own."
    )


def not_matchable_error(place: str, cause: str) -> ModelError:
    return ModelError(
        f"{place} must hold for every outcome, but is not affine in the uncertainty and in the "
        f"decisions: {cause}. Compute nonlinear functions of the samples beforehand, as columns "
        "of their own, or write an inequality in a ChanceConstraint at risk=0."
    )


def misplaced_error(uncertain: str, place: str) -> ModelError:
    return ModelError(
        f"The Uncertain {uncertain} appears in {place}, where it has no meaning. Put an inequality "
        "in a ChanceConstraint, with risk=0 if it must never fail, and an uncertain cost in an "
        "Expectation or a CVaR."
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
