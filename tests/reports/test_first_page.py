import hashlib
import json
import pickle
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import ccopt.pyomo
from ccopt import InputError, Wasserstein
from ccopt.cli import main
from ccopt.cvxpy import ChanceConstraint, Expectation, Uncertain, solve
from ccopt.reports.first_page import long_gaps
from ccopt.reports.provenance import command_line

# 1 to 20, whose mean is 10.5. At a risk of 10% a stock of 18 fails by 1 and by 2.
DEMAND = np.random.default_rng(0).permutation(np.arange(1.0, 21))
NO_MARGIN = Wasserstein(0)


def stocked(*others, demand=DEMAND, **options):
    stock = cp.Variable(name="stock")
    options = {"risk": 0.1, "ball": NO_MARGIN} | options
    served = ChanceConstraint([Uncertain(demand) <= stock], name="served", **options)
    return stock, solve(cp.Problem(cp.Minimize(2 * stock), [served, *(f(stock) for f in others)]))


def page_of(result, **options):
    """The first page's JSON, and its words."""
    report = result.report(**{"calibrate": False} | options)
    words = " ".join(report.text().split())
    return json.loads(report.json())["first_page"], words[: words.index(" Verdict ")]


def sizes(failure):
    return [failure[key] for key in ("rate", "mean_excess", "max_excess")]


def test_cost_and_failures_of_a_stock():
    page, words = page_of(stocked()[1])
    assert [page["baseline"]["objective"], page["extra_cost"]] == pytest.approx([21, 15], rel=1e-5)
    [failure] = page["failures"]
    assert sizes(failure) == pytest.approx([0.1, 1.5, 2], rel=1e-4)
    assert failure["tested_on"] == "in-sample" and "tends to be too low" in words
    assert "with no safety margin" in words and "confidence" not in words


def test_held_out_samples_give_the_failures():
    page, words = page_of(stocked()[1], held_out=[0.5, 21, 7.5, 27])
    [failure] = page["failures"]
    assert sizes(failure) == pytest.approx([0.5, 6, 9], rel=1e-4)
    assert failure["tested_on"] == "held out" and "above the 10% allowed" in words
    digest = hashlib.sha256(np.array([0.5, 21, 7.5, 27], "<f8").tobytes()).hexdigest()
    assert page["inputs"][-1]["sha256"] == digest


@pytest.mark.parametrize("seen", [DEMAND, DEMAND[::-1], [*DEMAND[:3], 0.5]])
def test_fitted_samples_are_not_called_held_out(seen):
    with pytest.raises(InputError, match="fitted to"):
        page_of(stocked()[1], held_out=seen)


def test_the_report_outlives_the_model_and_leaves_it_alone():
    stock, result = stocked()
    before = page_of(result)
    assert stock.value == pytest.approx(18, rel=1e-5)
    stock.value = 0
    assert page_of(pickle.loads(pickle.dumps(result))) == before
    assert "stock 1 18" in before[1]


def test_a_maximised_integer_model_in_pyomo():
    m = pyo.ConcreteModel()
    m.sold = pyo.Var(["a", "b"], domain=pyo.NonNegativeIntegers, bounds=(0, 1))
    m.sold["a"].setub(None)
    m.supply = ccopt.pyomo.Uncertain(DEMAND + 0.25)
    m.met = ccopt.pyomo.ChanceConstraint(expr=m.sold["a"] <= m.supply, risk=0.1, ball=NO_MARGIN)
    m.gain = pyo.Objective(expr=5 * m.sold["a"] + m.sold["b"], sense=pyo.maximize)
    result = ccopt.pyomo.solve(m)
    m.del_component(m.sold)
    page, words = page_of(result)
    assert [page["objective"], page["baseline"]["objective"], page["extra_cost"]] == [16, 51, 35]
    assert sizes(page["failures"][0]) == pytest.approx([0.1, 1.25, 1.75])
    assert "Below deterministic 35" in words and "[a] 3, [b] 1" in words


def test_a_model_with_only_a_cost_term():
    order = cp.Variable(name="order")
    short = Expectation(4 * cp.maximum(Uncertain(DEMAND) - order, 0), ball=NO_MARGIN)
    page, _ = page_of(solve(cp.Problem(cp.Minimize(order + short))))
    # Ordering 15 leaves 1 + ... + 5 short in 20 samples.
    assert [page["objective"], page["baseline"]["objective"]] == pytest.approx([18, 10.5])
    assert page["failures"] == []


def test_without_a_decision_there_is_nothing_to_sign():
    result = stocked(lambda stock: stock <= 5)[1]
    page, words = page_of(result)
    assert "Signature" not in result.report(calibrate=False).html()
    assert "no decision to sign" in words
    assert (page["objective"], page["failures"], page["proved"]) == (None, [], [])


def test_only_a_calibrated_radius_has_a_proved_confidence():
    demand = np.random.default_rng(1).normal(size=300)
    auto = page_of(stocked(demand=demand, ball=Wasserstein())[1])[0]
    assert any("With 95% confidence" in claim for claim in auto["proved"])
    given = page_of(stocked(demand=demand)[1], calibrate=True)[0]
    assert not any("confidence" in claim for claim in given["proved"])
    assert "too small" in given["alerts"][0]


def test_the_record_names_no_folder_and_no_argument(tmp_path, monkeypatch):
    (file := tmp_path / "demand.csv").write_bytes(b"abc")
    monkeypatch.setattr(sys, "argv", ["plan.py", "--password=hunter2"])
    report = stocked()[1].report(inputs=[file], leaves_out="No lead time", calibrate=False)
    abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # From FIPS 180-2.
    for text in report.text(), report.json():
        assert abc in text and "demand.csv" in text and "No lead time." in text
        assert tmp_path.name not in text and "hunter2" not in text
    with pytest.raises(InputError, match="Cannot read"):
        stocked()[1].report(inputs=tmp_path / "absent.csv")


def test_a_command_keeps_only_the_paths_within_its_folder(tmp_path):
    words = [str(tmp_path / "a.csv"), "--report=~/b.html", "../c/d.m", "data/e.csv", "x/2 <= 1"]
    assert command_line(words) == "ccopt a.csv --report=b.html d.m data/e.csv 'x/2 <= 1'"


def test_gaps_state_their_zone(tmp_path, capsys):
    hours = pd.date_range("2030-03-30", periods=100, freq="h", tz="Europe/Berlin")
    series = pd.Series(np.random.default_rng(0).normal(size=70), hours.delete(range(20, 50)))
    local = "30 h between 2030-03-30 19:00 UTC+01:00 and 2030-04-01 03:00 UTC+02:00"
    assert local in page_of(stocked(demand=series)[1])[1]
    series.rename("x").rename_axis("time").to_csv(file := tmp_path / "x.csv")
    universal = "30 h between 2030-03-30 18:00 UTC and 2030-04-01 01:00 UTC"
    for flags, gap in ([], universal), (["--timezone=Europe/Berlin"], local):
        assert main(["radius", str(file), "--event=x <= 1", *flags]) == 0
        assert gap in " ".join(capsys.readouterr().out.split())


def test_long_gaps():
    hours = pd.date_range("2024-03-01", periods=500, freq="h")
    gaps = long_gaps(hours.delete([5, 6, *range(24, 32), *range(48, 120)]))
    assert [str(gap) for gap in gaps] == [
        "3 days between 2024-03-02 23:00 and 2024-03-06 00:00",
        "8 h between 2024-03-01 23:00 and 2024-03-02 08:00",
    ]
    assert long_gaps(pd.bdate_range("2024-01-01", periods=300)) == []
    assert long_gaps(pd.RangeIndex(9)) is None
    _, words = page_of(stocked(demand=pd.Series(DEMAND, hours[[*range(10), *range(34, 44)]]))[1])
    assert "No samples for 24 h between 2024-03-01 09:00 and 2024-03-02 10:00" in words


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_progress_bar_is_drawn_only_on_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    supply = Uncertain(np.random.default_rng(0).uniform(1, 2, (200, 2)))
    x = cp.Variable(2, nonneg=True)
    limit = ChanceConstraint([supply @ x <= 1], risk=0.2)
    solve(cp.Problem(cp.Maximize(cp.sum(x)), [limit]), method="cvar", verbose=True, n_jobs=1)
    log = capsys.readouterr().err
    assert "Calibrating the radius" in log and ("\r" in log) == is_terminal


@pytest.mark.parametrize("repeats", [1, 8])
def test_an_event_has_a_proved_confidence_only_on_independent_samples(repeats):
    draws = np.random.default_rng(1).normal(size=300)
    samples = np.convolve(draws, np.ones(repeats) / repeats**0.5, "valid")
    page = ccopt.event_report(ccopt.LinearEvent([[1.0]], [1.5]), samples).data["first_page"]
    claims = {kind: "95% confidence" in " ".join(page[kind]) for kind in ("proved", "measured")}
    assert claims == {"proved": repeats == 1, "measured": repeats > 1}


def test_failures_beyond_the_histogram_are_named():
    samples = np.append(np.random.default_rng(1).normal(size=2000), 51.5)
    report = ccopt.event_report(ccopt.LinearEvent([[1.0]], [1.5]), samples)
    assert "worst of the failures, which reach -50." in " ".join(report.html().split())
