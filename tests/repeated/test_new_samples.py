"""`update` replaces an Uncertain's samples, and nothing else."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import ccopt
import ccopt.cvxpy
import ccopt.pyomo as cy


def test_any_number_of_samples_is_matched_by_label_and_copied(stock):
    result = stock.solve()
    for count, spell in [(80, lambda t: t[["b", "a"]].assign(c="text")), (20, np.array)]:
        table = stock.table(count, seed=count)
        stock.xi.update(given := spell(table))
        given *= 0
        result = stock.solve(start=result)
        assert result.objective == stock.optimum(table)


def test_weights_are_equal_unless_given(stock):
    table = stock.table(40, seed=1)
    stock.xi.update(table, weights=np.arange(40) < 20)
    assert stock.solve().objective == stock.optimum(table[:20])
    stock.xi.update(table)
    assert stock.solve().objective == stock.optimum(table)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda table: (table.rename(columns={"a": "z"}), None),
        lambda table: (table.to_numpy().T, None),
        lambda table: (table.where(table < 1), None),
        lambda table: (table[:0], None),
        lambda table: (table, [1, 2]),
    ],
)
def test_a_bad_update_changes_nothing(stock, spoil):
    samples, weights = spoil(stock.table(30, seed=1))
    with pytest.raises(ccopt.SampleError):
        stock.xi.update(samples, weights=weights)
    assert stock.solve().objective == stock.optimum(stock.table(50))


def test_a_result_keeps_its_own_samples_and_numbers(new_stock):
    changed, untouched = new_stock(), new_stock()
    results = []
    for stock in (changed, untouched):
        stock.xi.update(stock.table(200))
        results.append(stock.solve())
    changed.xi.update(changed.table(30, seed=1) + 9)
    changed.set(risk=0.2, radius=1, base=7)
    changed.solve(start=results[0])
    first, second = (result.constraints[0] for result in results)
    assert (first.risk, first.radius) == (0.1, 0.01)
    assert (first.advice.radius, first.advice.objective) == (
        second.advice.radius,
        second.advice.objective,
    )
    assert results[0].report().data["constraints"][0]["sample_count"] == 200


def test_clones_do_not_affect_each_other(pyomo_stock):
    stock, table = pyomo_stock, pyomo_stock.table(30, seed=1)
    before, expected = stock.solve(), stock.optimum(table)
    clone = stock.model.clone()
    clone.xi.update(table)
    assert cy.solve(clone, method="cvar").objective == expected
    clone.radius.value, clone.risk.value = 1, 0.2
    assert cy.solve(clone, method="cvar")[clone.cc].radius == 1
    assert stock.solve(start=before).objective == pytest.approx(before.objective)


@pytest.mark.parametrize(
    ("spell", "index", "label"),
    [
        (lambda values: values[:, 1], None, None),
        (lambda values: values.reshape(-1, 2, 2), [["p", "q"], [7, 8]], ("p", 8)),
        (lambda values: pd.DataFrame(values, columns=list("abcd")), ["d", "b"], "b"),
    ],
)
def test_an_update_keeps_a_pyomo_index(spell, index, label):
    m, values = pyo.ConcreteModel(), np.arange(40.0).reshape(10, 4)
    m.xi, m.x = cy.Uncertain(spell(-values[:3]), index=index), pyo.Var()
    m.cc = cy.ChanceConstraint(m.xi[label] <= m.x, risk=0.1, ball=ccopt.Wasserstein(0))
    m.cost = pyo.Objective(expr=m.x)
    m.xi.update(spell(values))
    assert cy.solve(m, method="cvar").objective == pytest.approx(37)


def test_a_plain_model_does_not_go_on_with_replaced_samples(stock):
    plain = stock.front.reformulate(stock.model, method="cvar")
    assert stock.solve_plain(plain) == stock.optimum(stock.table(50))
    stock.xi.update(table := stock.table(80, seed=1))
    with pytest.raises(ccopt.ModelError, match="Uncertain xi has changed"):
        stock.solve_plain(plain)
    plain = stock.front.reformulate(stock.model, method="cvar")
    assert stock.solve_plain(plain) == stock.optimum(table)


def test_a_pickled_plain_problem_needs_no_ccopt():
    x, xi = cp.Variable(), ccopt.cvxpy.Uncertain([1.0, 2.0, 3.0, 4.0])
    chance = ccopt.cvxpy.ChanceConstraint(xi <= x, risk=0.5, ball=ccopt.Wasserstein(0.5))
    plain = ccopt.cvxpy.reformulate(cp.Problem(cp.Minimize(x), [chance]), method="cvar")
    assert b"ccopt" not in (stored := pickle.dumps(plain))
    assert pickle.loads(stored).solve() == pytest.approx(4.5)
