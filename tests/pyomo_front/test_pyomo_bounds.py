"""The bounds of an `Uncertain`, in each way that Pyomo users give them."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from ccopt import InputError, SampleError
from ccopt.pyomo import Uncertain

TABLE = pd.DataFrame([[1.0, 20, 300], [2, 10, 100]], columns=["a", "b", "c"])
MOST = {"c": 400, "a": 4, "b": 40}


def uppers(xi):
    return {index: xi.samples.support.upper[data.position] for index, data in xi.items()}


@pytest.mark.parametrize("kind", ["dict", "series", "param", "mutable"])
@pytest.mark.parametrize(
    ("samples", "index"),
    [(TABLE, None), (TABLE, "ca"), (TABLE.to_numpy(), "abc"), (TABLE.add_prefix("x"), "abc")],
)
def test_bounds_go_by_index(samples, index, kind):
    m = pyo.ConcreteModel()
    m.most = pyo.Param(list(MOST), initialize=MOST, mutable=kind == "mutable")
    side = {"dict": MOST, "series": pd.Series(MOST)}.get(kind, m.most)
    m.xi = Uncertain(samples, index=index and list(index), bounds=(0, side))
    assert uppers(m.xi) == {label: MOST[label] for label in index or MOST}


def test_mutable_bounds_stay_live_in_instances_and_pickles():
    abstract = pyo.AbstractModel()
    abstract.J = pyo.Set(initialize=["b", "a"])
    abstract.most = pyo.Param(abstract.J, default=50, mutable=True)
    abstract.xi = Uncertain(TABLE, index=abstract.J, bounds=(None, abstract.most))
    m = pickle.loads(pickle.dumps(abstract.create_instance()))
    m.most["b"] = 25
    assert uppers(m.xi) == {"a": 50, "b": 25}
    m.most["b"] = 15
    with pytest.raises(SampleError, match="outside its bounds"):
        uppers(m.xi)
    m.xi.update(TABLE / 2)
    assert uppers(m.xi) == {"a": 50, "b": 15}
    m.xi.update(TABLE, bounds=(None, None))
    assert m.xi.samples.support is None


@pytest.mark.parametrize(
    ("side", "message"), [(np.array([400, 4]), "different orders"), ({"a": 4}, "no entry for")]
)
def test_bounds_that_could_be_misread_are_refused(side, message):
    with pytest.raises(InputError, match=message):
        pyo.ConcreteModel().xi = Uncertain(TABLE, index=["c", "a"], bounds=(0, side))
