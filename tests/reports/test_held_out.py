"""What new samples show comes first, and the rest of the report agrees with it."""

import json
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.reports.records import Basis
from ccopt.reports.study import study_report

OLD = np.random.default_rng(0).normal(size=(400, 2))


def solved(*balls, **options):
    x = cp.Variable(len(balls))
    limits = [
        ChanceConstraint([Uncertain(OLD[:, k]) <= x[k]], risk=0.1, ball=ball, name="ab"[k])
        for k, ball in enumerate(balls)
    ]
    return solve(cp.Problem(cp.Minimize(cp.sum(x)), limits), **options)


def failing(count, of=200):
    rng = np.random.default_rng(1)
    return rng.permutation(np.r_[rng.uniform(9, 10, count), rng.uniform(-2, 0, of - count)])


def read(result, **options):
    report = result.report(**{"calibrate": False} | options)
    return report.data, " ".join(report.text().split())


@pytest.mark.parametrize(("count", "calibration"), [(1, None), (1, "holdout"), (2, None)])
def test_a_refuted_decision_is_promised_nothing(count, calibration):
    result = solved(*[Wasserstein()] * count, **{"calibration": calibration} if calibration else {})
    assert read(result)[0]["proved"]
    data, words = read(result, held_out={"a": failing(110)})
    alert = data["first_page"]["alerts"][0]
    assert alert.startswith("Do not sign") and "55% of 200" in alert
    assert words.index(alert) < words.index("Objective")
    assert data["refuted"] and not data["proved"]
    assert not any(each["advice"]["proved"] for each in data["constraints"])
    promises = ["is proved,", "is proved by", "true risk is within", "to expect", "expect “"]
    promises += ["meet their targets", "Keep this", "Use a radius", "none of this in doubt"]
    assert [each for each in promises if each in words + json.dumps(data, ensure_ascii=False)] == []


@pytest.mark.parametrize(
    ("count", "said"),
    [
        (8, "It is within the 10% allowed."),
        (18, "do not show that the true rate is."),
        (29, "by no more than chance could explain."),
        (30, "by more than chance could explain."),
    ],
)
def test_the_rate_is_held_against_its_target(count, said):
    data, words = read(solved(Wasserstein(0.01)), held_out=failing(count))
    assert words.count(said) >= 2  # On the first page, and in the verdict.
    assert bool(data["first_page"]["alerts"]) == (count > 20)
    assert data["refuted"] == (stats.binom.sf(count - 1, 200, 0.1) < 0.025)
    assert "not been checked" not in words


def test_the_worst_of_several_takes_more_to_refute():
    assert 0.0125 < stats.binom.sf(29, 200, 0.1) < 0.025
    result = solved(Wasserstein(0.01), Wasserstein(0.01))
    data, words = read(result, held_out={"a": failing(30), "b": failing(5)})
    assert data["first_page"]["alerts"] and not data["refuted"]
    assert "not been checked" not in words
    assert "on new samples, except for “b”" in read(result, held_out={"a": failing(5)})[1]


def test_a_margin_that_was_not_tested_is_named():
    words = read(solved(Wasserstein(), Wasserstein(0)))[1]
    assert "The safety margin of “b” was not tested" in words and "not cover “b”" in words


def test_data_is_what_the_json_holds():
    x = cp.Variable(2)
    both = ChanceConstraint([Uncertain(OLD) <= x], risk=0.1)
    report = solve(cp.Problem(cp.Minimize(cp.sum(x)), [both]), n_jobs=1).report()
    whole = json.loads(report.json())
    assert report.data == {k: whole[k] for k in whole.keys() - {"title", "subtitle", "sections"}}
    assert report.data["first_page"]["baseline"]["objective"] == pytest.approx(
        OLD.mean(axis=0).sum()
    )
    assert "differs from the verdict’s at the same radius" in " ".join(report.text().split())


@pytest.mark.parametrize("count", [1, 2])
def test_the_verdict_says_where_its_rate_and_the_first_pages_come_from(count):
    result = solved(*[Wasserstein()] * count)
    study = result.study(calibrate=False, held_out=dict.fromkeys("ab"[:count], failing(10)))
    folds = [replace(c, advice=replace(c.advice, basis=Basis.FOLDS)) for c in study.constraints]
    words = " ".join(study_report(replace(study, constraints=folds)).text().split())
    assert "risk to expect was measured in the calibration’s folds" in words
    assert "first page’s rate is that of this decision on new samples" in words
