"""Every method works through a solver that the user names."""

from dataclasses import replace

import pytest
from oracle.certificate import certifies
from oracle.generate import KINDS, plain_model
from pytest import approx
from solving.toys import METHODS, toy, toy_answer, toy_with_idle_generator

every_method = pytest.mark.parametrize("method", METHODS)


@every_method
def test_toy_through_a_named_solver(build, method):
    result = build(toy()).solve(method=method, solver=build.named_solver)
    assert result.status == "optimal"
    assert result.objective == approx(toy_answer(method, 9.5, 9.75))


@every_method
def test_infeasible_through_a_named_solver(build, method):
    built = build(toy(radius=0.5, upper=11))
    assert built.solve(method=method, solver=build.named_solver).status == "infeasible"
    assert built.decision() is None


def test_idle_generator_through_a_named_solver(build):
    model = toy_with_idle_generator().with_chances(norm=1)
    assert build(model).solve(solver=build.named_solver).objective == approx(9.5)


@pytest.mark.parametrize("kind", KINDS[1:3])
@pytest.mark.parametrize("integers", [(), (0,)], ids=["continuous", "integer"])
def test_named_solver_agrees_with_the_built_in_one(build, kind, integers):
    model = replace(plain_model(1, kind, norm=1), integers=integers)
    costs = {}
    for method in METHODS:
        built = build(model)
        costs[method] = built.solve(method=method, solver=build.named_solver).objective
        assert certifies(model, built.decision())
        if method != "refine":  # A local search may take another path.
            assert costs[method] == approx(build(model).solve(method=method).objective, rel=2e-4)
    assert costs["refine"] <= costs["cvar"] + 1e-7
