"""Mistakes get an error that names the cause, and leave the model as it was."""

import numpy as np
import pytest
from solving.toys import ONE_TO_TEN

from ccopt import CcoptError, CcoptWarning


@pytest.fixture
def xi_and_x(sketch):
    xi, x = sketch.uncertain(ONE_TO_TEN), sketch.variable("x")
    sketch.minimise(x)
    return xi, x


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        ([1.0, np.nan, 3.0], {}, "(?i)nan|missing"),
        ([1.0, np.inf, 3.0], {}, "(?i)inf"),
        ([], {}, "(?i)empty|no samples"),
        ([[1, 2], [3]], {}, "rectangular"),
        (["a", "b"], {}, "number"),
        ([1, 2, 3], {"weights": [0.5, 0.5]}, "weights"),
        ([1, 2, 3], {"weights": [1, 1, -1]}, "weights"),
        ([1, 2, 3], {"weights": [0, 0, 0]}, "weights"),
    ],
)
def test_bad_samples(sketch, samples, options, cause):
    with pytest.raises(CcoptError, match=cause) as caught:
        sketch.uncertain(samples, **options)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("risk", value) for value in (1, 5, -0.1, np.nan, "5%", None)),
        *(("radius", value) for value in (-1, np.inf, np.nan, "large")),
        ("p", 0.5),
        ("norm", 3),
        ("scale", -1),
        ("scale", [1, 2]),
    ],
)
def test_argument_out_of_range(sketch, xi_and_x, name, value):
    xi, x = xi_and_x
    with pytest.raises(CcoptError, match=name) as caught:
        sketch.chance([xi <= x], **{name: value})
        sketch.solve()
    assert isinstance(caught.value, ValueError)


def test_reliability_given_as_risk_warns(sketch, xi_and_x):
    xi, x = xi_and_x
    with pytest.warns(CcoptWarning, match="probability of failure"):
        sketch.chance([xi <= x], risk=0.95)


@pytest.mark.parametrize(
    ("name", "value"),
    [("method", "CVAR2"), ("gap", -1), ("time_limit", -1), ("solver", "no_such_solver")],
)
def test_bad_setting_leaves_the_model_as_it_was(sketch, xi_and_x, name, value):
    xi, x = xi_and_x
    sketch.chance([xi <= x])
    before = sketch.listing()
    with pytest.raises(CcoptError, match=f"(?i){name}"):
        sketch.solve(**{name: value})
    assert sketch.listing() == before
    assert sketch.solve().objective == pytest.approx(9.5)


def test_uncertain_equality_shows_how_to_match_coefficients(sketch, xi_and_x):
    xi, x = xi_and_x
    with pytest.raises(CcoptError, match="coefficient"):
        sketch.chance([x * xi == xi])
        sketch.solve()


@pytest.mark.parametrize(
    "row",
    [
        lambda xi, x: xi**2 + x <= 1,
        lambda xi, x: (xi**2) ** 0.5 + x <= 1,
        lambda xi, x: xi * xi <= x,
        lambda xi, x: x / xi <= 1,
        lambda xi, x: xi * x**2 <= 1,
        lambda xi, x: xi <= x**2,
    ],
    ids=["square", "norm", "product", "quotient", "square times xi", "concave"],
)
def test_row_that_is_not_affine_is_named(sketch, xi_and_x, row):
    xi, x = xi_and_x
    with pytest.raises(CcoptError, match="culprit"):
        sketch.chance({"fine": xi <= x, "culprit": row(xi, x)})
        sketch.solve()
    assert x.value is None


def test_no_rows(sketch):
    with pytest.raises(CcoptError, match="row"):
        sketch.minimise(sketch.variable("x"))
        sketch.chance([])
        sketch.solve()


def test_unequal_sample_counts(sketch, xi_and_x):
    xi, x = xi_and_x
    other = sketch.uncertain(np.arange(7.0), name="other")
    with pytest.raises(CcoptError, match=r"(?s)10.*7|7.*10"):
        sketch.chance([xi + other <= x])
        sketch.solve()


def test_uncertainty_in_an_ordinary_constraint(sketch, xi_and_x):
    xi, x = xi_and_x
    sketch.chance([xi <= x])
    sketch.require(xi <= 2 * x)
    before = sketch.listing()
    with pytest.raises(CcoptError, match=r"(?i)constraint.*ChanceConstraint"):
        sketch.solve()
    assert sketch.listing() == before


def test_uncertainty_in_the_objective(sketch):
    xi, x = sketch.uncertain(ONE_TO_TEN), sketch.variable("x")
    sketch.chance([xi <= x])
    sketch.minimise(xi * x)
    with pytest.raises(CcoptError, match=r"(?i)objective"):
        sketch.solve()


def test_native_solve_never_ignores_a_chance_constraint(sketch, xi_and_x):
    xi, x = xi_and_x
    sketch.require(x >= 0)
    sketch.chance([xi <= x])
    with pytest.raises(Exception, match=r"(?s)solve.*reformulate|reformulate.*solve"):
        sketch.solve_natively()
    assert x.value is None


@pytest.mark.parametrize("front_end", ["cvxpy"])
def test_transposed_samples_in_a_product(sketch):
    xi = sketch.uncertain(np.ones((24, 500)))
    with pytest.raises(CcoptError, match=r"(?s)(?=.*500)(?=.*24)(?=.*(?i:rows?\b)).*sample"):
        xi @ (np.ones(24) * sketch.variable("x"))


def test_transposed_samples_hidden_by_indexing(sketch):
    xi, x = sketch.uncertain(np.random.default_rng(0).random((24, 500))), sketch.variable("x")
    sketch.minimise(x)
    sketch.chance([xi[hour] <= x for hour in range(24)])
    with pytest.raises(CcoptError, match=r"24 samples of 500 columns.*transpose"):
        sketch.solve(method="cvar")


@pytest.mark.parametrize(
    ("width", "used"), [(48, range(24)), (500, range(23)), (500, range(1, 25))]
)
def test_wide_samples_that_may_be_meant(sketch, width, used):
    xi, x = sketch.uncertain(np.random.default_rng(0).random((24, width))), sketch.variable("x")
    sketch.minimise(x)
    sketch.chance([xi[hour] <= x for hour in used])
    with pytest.warns(CcoptWarning, match="columns are unused"):
        sketch.solve(method="cvar")
