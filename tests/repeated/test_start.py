"""`start` takes this model's results alone, and what is kept for it belongs to one live model."""

import gc
import inspect
import pickle
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import pyomo.environ as pyo
import pytest

import ccopt
from ccopt.frontend.records import borrowed_record


def test_a_start_may_be_unpickled_or_come_from_a_pickled_model(stock):
    solve, model = pickle.loads(pickle.dumps((stock.front.solve, stock.model)))
    assert "start" in inspect.signature(solve).parameters
    for start in (solve(model), pickle.loads(pickle.dumps(stock.solve()))):
        assert stock.solve(start=start).objective == stock.optimum(stock.table(50))
    assert solve(pickle.loads(pickle.dumps(stock.model)), start=start).status == "optimal"


def test_a_start_may_lack_a_decision(stock):
    stock.set(base=99)
    assert (start := stock.solve()).status == "infeasible"
    stock.set(base=0)
    assert stock.solve(start=start).objective == stock.optimum(stock.table(50))


def test_other_starts_are_refused(new_stock):
    stock, other = new_stock(), new_stock()
    for start in (other.solve(), True, stock.solve().constraints[0]):
        with pytest.raises(ccopt.InputError, match="leave `start` out"):
            stock.solve(start=start)
    if isinstance(stock.model, cp.Problem):
        start, stock.model = stock.solve(), cp.Problem(cp.Maximize(stock.x), [stock.chance])
        with pytest.raises(ccopt.InputError, match="another model"):
            stock.solve(start=start)


def test_a_change_of_bounds_is_seen(stock):
    start = stock.solve()
    stock.x.bounds = [30, 50]
    assert stock.solve(start=start).objective == pytest.approx(30)


def test_a_pyomo_model_stays_the_same_model(pyomo_stock):
    stock, m = pyomo_stock, pyomo_stock.model
    result = stock.solve()
    for change, objective in [
        (lambda: m.add_component("floor", pyo.Constraint(expr=m.x >= 20)), 20),
        (lambda: m.x.fix(30), 30),
        (m.x.unfix, 20),
        (lambda: m.floor.deactivate(), result.objective),
        (m.cc.deactivate, -50),
        (lambda: m.del_component(m.cc), -50),
    ]:
        change()
        result = stock.solve(start=result)
        assert result.objective == pytest.approx(objective)


def test_a_result_keeps_neither_model_nor_solver_alive(new_stock):
    stock = new_stock()
    result = stock.solve(start=stock.solve())
    with borrowed_record(stock.model, resume=True) as record:
        references = weakref.ref(stock.model), weakref.ref(record.workspace)
    del stock, record
    gc.collect()
    gc.collect()  # The record goes only once its model has gone.
    assert [reference() for reference in references] == [None, None]
    assert result.status == "optimal"


def test_a_record_serves_one_solve_at_a_time_and_only_with_a_start(stock):
    def borrow(resume=True):
        with borrowed_record(stock.model, resume=resume) as record:
            return record

    start, first = stock.solve(), borrow()
    stock.solve(start=start)
    with borrowed_record(stock.model, resume=True) as held, ThreadPoolExecutor(1) as pool:
        assert held is first
        assert pool.submit(borrow).result() is not held
    stock.solve()
    assert borrow() is not first


def test_time_covers_reading_the_model(stock, monkeypatch):
    front = stock.front.solve.__self__
    read = front.__init__
    monkeypatch.setattr(front, "__init__", lambda *args: (time.sleep(0.1), read(*args))[1])
    module = sys.modules["ccopt.results.solve"]
    limits, real = [], module.run

    def spy(program, settings, *args, **options):
        limits.append(settings.time_limit)
        return real(program, settings, *args, **options)

    monkeypatch.setattr(module, "run", spy)
    assert stock.solve(time_limit=5).seconds >= 0.1
    assert limits[0] <= 4.9
    assert "after reading the model" in stock.solve(time_limit=0.05).message
