"""`Uncertain` and `ChanceConstraint` as Pyomo components."""

import io
import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from ccopt import CcoptWarning, InputError, ModelError, SampleError, Wasserstein
from ccopt.pyomo import ChanceConstraint, Uncertain
from ccopt.pyomo.lowering import lower

DATA = np.arange(60.0).reshape(10, 6)
FRAME = pd.DataFrame(DATA[:, :3], columns=["c", "a", "b"])


def observed(m, coordinate):
    """The samples that a row on this one coordinate sees."""
    m.probe = ChanceConstraint(coordinate <= 0, risk=0.1)
    (chance,) = lower(m).program.chances
    m.del_component(m.probe)
    return (chance.samples.values @ chance.rows.fixed[0]).tolist()


@pytest.mark.parametrize(
    ("data", "index", "label", "column"),
    [
        (DATA, None, 4, 4),
        (DATA.tolist(), None, 4, 4),
        (DATA.reshape(10, 2, 3), None, (1, 0), 3),
        (DATA[:, :1], None, 0, 0),
        (DATA[:, 0], ["only"], "only", 0),
        (FRAME, None, "a", 1),
        (FRAME, ["a", "b", "c"], "a", 1),
        (FRAME, ["b", "a"], "b", 2),
        (FRAME, FRAME.columns, "b", 2),
        (FRAME, ["x", "y", "z"], "y", 1),
        (pd.DataFrame(DATA), range(1, 7), 1, 0),
        (DATA, [["n", "s"], range(1, 4)], ("s", 2), 4),
        (DATA.reshape(10, 2, 3), [["n", "s"], range(1, 4)], ("s", 2), 4),
        (DATA[:, :2], [("n", 1), ("s", 1)], ("s", 1), 1),
    ],
)
def test_labels_find_their_column(data, index, label, column):
    m = pyo.ConcreteModel()
    m.xi = Uncertain(data, index=index)
    assert observed(m, m.xi[label]) == DATA[:, column].tolist()


@pytest.mark.parametrize("data", [DATA[:, 0], DATA[:, 0].tolist(), FRAME["c"], range(0, 60, 6)])
def test_flat_samples_give_a_scalar(data):
    m = pyo.ConcreteModel()
    m.xi = Uncertain(data)
    assert observed(m, m.xi) == DATA[:, 0].tolist()


@pytest.mark.parametrize(
    ("data", "index", "cause"),
    [
        (DATA.T, range(6), "Rows are samples"),
        (DATA.reshape(10, 2, 3), [range(3), range(2)], "Rows are samples"),
        (FRAME, ["a", "b", "C"], "Rename the columns"),
        (FRAME.set_axis(["a", "a", "b"], axis=1), None, "repeat a name"),
        (FRAME, "abc", "list of labels"),
        ([[1.0, np.nan]], None, "NaN"),
    ],
)
def test_bad_samples_leave_the_model_alone(data, index, cause):
    m = pyo.ConcreteModel()
    with pytest.raises(SampleError, match=cause):
        m.xi = Uncertain(data, index=index)
    assert list(m.component_objects()) == []


def test_samples_are_copied_once_and_joined_in_order_of_declaration():
    m, data = pyo.ConcreteModel(), DATA.copy()
    m.z, m.a = Uncertain(data[:, 0]), Uncertain(data[:, 1:])
    data[:] = 0
    m.one = ChanceConstraint(range(2), rule=lambda m, j: m.a[j] <= 1, risk=0.1)
    m.two = ChanceConstraint(range(2), rule=lambda m, j: m.a[j] + m.z <= 1, risk=0.1)
    first, second, third, fourth = (chance.samples for chance in lower(m).program.chances)
    assert first is second is m.a.samples is m.clone().a.samples
    assert third is fourth
    assert np.array_equal(third.values, DATA)


def test_matrix_products():
    m = pyo.ConcreteModel()
    m.xi, m.x = Uncertain(FRAME), pyo.Var(["a", "b", "c"], initialize={"a": 1, "b": 2, "c": 3})
    A = np.array([[1.0, 2, 3], [4, 5, 6]])
    rows = {"both": m.xi @ m.x <= 1, "flipped": m.x @ m.xi <= 1, "array": A @ m.xi <= [7, 8]}
    m.cc = ChanceConstraint(rows, risk=0.1)
    event = m.cc.event()
    assert event.A.tolist() == [[3, 1, 2], [3, 1, 2], *A.tolist()]
    assert event.b == pytest.approx([1, 1, 7, 8])
    assert event.names == ("both", "flipped", "array[0]", "array[1]")


def test_comparisons_give_a_row_per_label():
    m = pyo.ConcreteModel()
    m.xi, m.x = Uncertain(FRAME), pyo.Var(["a", "b", "c"], initialize={"a": 1, "b": 2, "c": 3})
    m.top = pyo.Var(initialize=7)
    m.cc = ChanceConstraint({"x": m.x >= m.xi, "top": m.xi <= m.top, "0": m.xi >= 0}, risk=0.1)
    event = m.cc.event()
    assert event.names[:4] == ("x[c]", "x[a]", "x[b]", "top[c]")
    assert event.A.tolist() == np.vstack([np.eye(3), np.eye(3), -np.eye(3)]).tolist()
    assert event.b == pytest.approx([3, 1, 2, 7, 7, 7, 0, 0, 0], abs=1e-6)
    with pytest.raises(ModelError, match=r"\(3,\) and \(2,\)"):
        ChanceConstraint(m.xi <= [1, 2], risk=0.1)


def test_transposed_samples_are_pointed_out():
    m = pyo.ConcreteModel()
    m.xi, m.x = Uncertain(np.ones((24, 500))), pyo.Var(range(24))
    with pytest.raises(ModelError, match=r"\(500,\) and \(24,\).*\(24, 500\)\. Rows are samples"):
        m.xi @ m.x
    with pytest.raises(ModelError, match=r"no index 500.*Rows are samples"):
        m.xi[500]


def test_an_uncertain_is_neither_a_decision_nor_a_number():
    m = pyo.ConcreteModel()
    m.xi, m.x = Uncertain(DATA), pyo.Var()
    assert list(m.component_data_objects(pyo.Var)) == [m.x]
    for misuse in (lambda: m.xi[0].fix(1), m.xi[0].unfix, lambda: m.xi.__setitem__(0, 1)):
        with pytest.raises(ModelError, match="is uncertain"):
            misuse()
    m.cost, m.floor = pyo.Objective(expr=m.x), pyo.Constraint(expr=m.x >= m.xi[0])
    for solver in ("highs", "appsi_highs"):
        with pytest.raises(ModelError, match="in a ChanceConstraint"):
            pyo.SolverFactory(solver).solve(m)


def small_model():
    m = pyo.ConcreteModel()
    m.J = pyo.RangeSet(3)
    m.xi, m.x = Uncertain(DATA[:, :3], index=m.J), pyo.Var(m.J, initialize={j: 10 * j for j in m.J})
    m.cost = pyo.Objective(expr=sum(m.x.values()))
    return m


def test_ways_to_write_rows():
    m = small_model()
    rows = [(1, m.xi[1], m.x[1]), (None, m.xi[2], 5), pyo.Constraint.Skip, 0 <= 1]
    m.cc = ChanceConstraint([*rows, (m.xi[j] >= -j for j in [3]), m.xi[1] <= np.inf], risk=0.1)
    event = m.cc.event()
    assert event.A.tolist() == [[-1, 0, 0], [1, 0, 0], [0, 1, 0], [0] * 3, [0, 0, -1], [0] * 3]
    assert event.b == pytest.approx([-1, 10, 5, 0, 3, 0], abs=1e-6)


def test_indexed_like_a_constraint():
    m = small_model()
    m.risk = pyo.Param(m.J, initialize=lambda _, j: j / 10, mutable=True)

    @m.ChanceConstraint(m.J, risk=m.risk, ball={j: Wasserstein(j) for j in m.J}, name="stock")
    def cc(m, j):
        return ChanceConstraint.Skip if j == 2 else m.xi[j] <= m.x[j]

    def found():
        return [(c.name, c.risk, c.ball.radius) for c in lower(m).program.chances]

    assert found() == [("stock[1]", 0.1, 1), ("stock[3]", 0.3, 3)]
    m.cc[2] = [m.xi[2] <= 1]
    m.cc[1].deactivate()
    m.risk[3] = 0.25
    assert sorted(found()) == [("stock[2]", 0.2, 2), ("stock[3]", 0.25, 3)]
    assert set(m.cc.key) == {2, 3}
    m.cc.deactivate()
    assert found() == []


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda m: ChanceConstraint([m.xi[1] == m.x[1]], risk=0.1), "ordinary constraint"),
        (lambda m: ChanceConstraint([m.xi[1] < m.x[1]], risk=0.1), "strict"),
        (lambda m: ChanceConstraint([m.xi[1] - m.x[1]], risk=0.1), "not an inequality"),
        (lambda m: ChanceConstraint([], risk=0.1), "at least one row"),
        (lambda m: ChanceConstraint(risk=0.1), "index sets and rule"),
        (lambda m: ChanceConstraint(m.xi[1] <= 1, risk=5), "between 0 and 1"),
        (lambda m: ChanceConstraint(m.xi[1] <= 1, risk=0.1, ball=0.1), "must be a Wasserstein"),
        (lambda m: ChanceConstraint(m.J, rule=lambda m, j: None, risk=0.1), "Skip"),
        (lambda m: ChanceConstraint(m.J, rule=lambda m, j: m.xi[j] == 1, risk=0.1), r"cc\[1\]"),
        (lambda m: ChanceConstraint(m.J, rule=lambda m, j: m.xi[j] <= 1, risk={1: 0.1}), "index 2"),
    ],
)
def test_bad_constraints_leave_the_model_alone(build, cause):
    m = small_model()
    with pytest.raises(InputError, match=cause):
        m.cc = build(m)
    assert m.component("cc") is None


def test_a_reliability_given_as_risk_warns_once():
    m = small_model()
    with pytest.warns(CcoptWarning, match="probability of failure") as caught:
        m.cc = ChanceConstraint(m.J, rule=lambda m, j: m.xi[j] <= m.x[j], risk=0.95)
        lower(m)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("copy", [lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_stand_alone(copy):
    m = small_model()
    m.eta = Uncertain(DATA[:, 5])
    m.b = pyo.Block([1])
    m.b[1].cc = ChanceConstraint(m.J, rule=lambda _, j: m.xi[j] <= m.x[j], risk=0.1)
    m.cc = ChanceConstraint(rule=lambda m: {"all": m.eta <= m.x[1]}, risk=0.1)
    other = copy(m)
    other.x[1].value = 99
    assert [*other.b[1].cc[1].event().b, *other.cc.event().b] == pytest.approx([99, 99])
    assert m.cc.event().b == pytest.approx([10])
    assert (other.cc.key, other.b[1].cc.key) == (m.cc.key, m.b[1].cc.key)


def test_copies_of_a_block_in_one_model_have_their_own_keys():
    m = small_model()
    m.first = pyo.Block()
    m.first.cc = ChanceConstraint(m.xi[1] <= m.x[1], risk=0.1)
    m.second = m.first.clone()
    assert len({chance.key for chance in lower(m).program.chances}) == 2


def test_abstract_model():
    m = pyo.AbstractModel()
    m.J, m.risk = pyo.Set(), pyo.Param()
    m.xi, m.x = Uncertain(FRAME, index=m.J), pyo.Var(m.J)
    m.cc = ChanceConstraint(m.J, rule=lambda m, j: m.xi[j] <= m.x[j], risk=m.risk)
    for members in (["b"], ["a", "b", "c"]):
        instance = m.create_instance({None: {"J": {None: members}, "risk": {None: 0.2}}})
        chances = lower(instance).program.chances
        assert [chance.risk for chance in chances] == [0.2] * len(members)
        for chance, member in zip(chances, members, strict=True):
            assert (chance.samples.values @ chance.rows.fixed[0]).tolist() == FRAME[member].tolist()


def test_printing():
    m = small_model()
    m.eta = Uncertain(DATA[:, 5])
    m.cc = ChanceConstraint({"first": m.xi[1] <= m.x[1], "second": m.eta <= 3}, risk=0.1)
    text = io.StringIO()
    m.pprint(ostream=text)
    m.display(ostream=text)
    assert "first : xi[1] <= x[1] : 0.1 : auto" in " ".join(text.getvalue().split())
    assert "cc : Size=1, chance constraint" in text.getvalue()


@pytest.mark.parametrize("route", ["highs", "appsi_highs", "lp", "nl", "mps", "gms", "bar"])
def test_pyomo_never_ignores_a_chance_constraint(route, tmp_path):
    m = small_model()
    m.x.setlb(0)
    m.b = pyo.Block()
    m.b.cc = ChanceConstraint(m.xi[1] <= m.x[1], risk=0.1)
    with pytest.raises(ModelError, match=r"b\.cc .*solve.*reformulate"):
        if "highs" in route:
            pyo.SolverFactory(route).solve(m)
        else:
            m.write(str(tmp_path / f"model.{route}"))


def test_an_event_needs_values():
    m = small_model()
    m.x[1].value = None
    m.cc = ChanceConstraint(m.xi[1] <= m.x[1], risk=0.1)
    with pytest.raises(ModelError, match=r"x\[1\] has no value"):
        m.cc.event()
