import json
import pickle
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from power_cases import triangle
from scipy import signal, stats

from ccopt import InputError, Wasserstein
from ccopt.models.dispatch import Dispatch
from ccopt.models.drawings import grid_figure, schedule_figure
from ccopt.models.power_report import failure as replayed_failure
from ccopt.reports.document import Network
from ccopt.reports.layout import layout
from ccopt.reports.plots import draw

FARM = pd.DataFrame({"bus": [70], "forecast": [30.0]}, ["north"])
NAME = '<b>$a^$ & "x"'


def errors(*values):
    return pd.DataFrame({"north": values}, dtype=float)


def dispatch(folder, samples, **options):
    """Only the cheap unit, at bus 10, holds reserve."""
    grid = triangle(folder)
    grid = replace(grid, units=grid.units.assign(max_reserve=[400.0, 0.0]))
    defaults = {"risk": 0, "ball": Wasserstein(0), "curtailment": "none", "reserve_cost": 1}
    return Dispatch(grid, FARM, samples, **defaults | options)


def secured(folder, samples, **options):
    outages = {"contingencies": ["10-25", "25-70"], "emergency_rating": 1.1}
    return dispatch(folder, samples, **outages, **options).solve()


def read(report):
    return json.loads(report.json()), " ".join(report.text().split())


def drawing(report):
    [network] = [b for own in report.sections for b in own.blocks if isinstance(b, Network)]
    return {links.style: links.notes for links in network.links}


def test_a_dispatch_under_outages(tmp_path):
    """Without 10-25, all of the cheap unit's output crosses 10-70, which then takes 176 MW. So
    it runs at 176 at the forecast, or at 156 to make up 20. Without 25-70, all 270 MW would."""
    schedule = pickle.loads(pickle.dumps(secured(tmp_path, errors(-20, -5, 5, 20))))
    report = schedule.report(held_out=errors(-26, 1, 2, -22, 3, 4, 6, 7, 8, 9))
    data, words = read(report)
    page = data["first_page"]
    assert page["baseline"]["objective"] == pytest.approx(10 * 176 + 30 * 94)
    assert page["objective"] == pytest.approx(10 * 156 + 30 * 114 + 40)
    [failure] = page["failures"]
    assert [failure[k] for k in ("rate", "mean_excess", "max_excess")] == pytest.approx([0.2, 4, 6])
    # The intact line then carries 159.3 of its 160 MW, so this overload is the outage's.
    assert data["held_out"]["by_kind"]["overload"]["max_excess"] == pytest.approx(6)
    reasons = {row["outage"]: row["left_out"] for row in data["outages"]}
    assert reasons == {"10-25": "", "25-70": "no dispatch survives it"}
    assert "Left out: 25-70 (no dispatch survives it)" in words
    assert "not secure against 1 of the outages" in page["alerts"][1]
    assert page["alerts"][0].startswith("Do not sign") and data["refuted"]
    assert "or after a held outage" in words and "of their limit in the intact grid" in words
    assert "no dispatch survives it" in report.html()


def test_a_line_that_fails_only_after_an_outage_is_drawn_at_risk(tmp_path):
    schedule = secured(tmp_path, errors(-22, -20, *range(8)), risk=0.1)
    assert schedule.lines["risk"].max() == 0
    assert drawing(schedule.report(calibrate=False))["alert"] == ["10-70: 10% risk"]


def test_caps_and_spill(tmp_path):
    model = dispatch(tmp_path, errors(-10, 0, 10, 20), caps={"north": 35}, spill_cost=4)
    data, words = read(model.solve().report())
    # Winds of 40 and 50 MW spill 5 and 15.
    assert [data["farms"][0]["spilled"], data["spill_cost"]] == pytest.approx([5, 20])
    assert "north at 35. On average 5 MW is spilled" in words
    assert "and 20.00 for spilled wind" in words


def test_individual_limits_are_reported_alone_and_together(tmp_path):
    schedule = dispatch(tmp_path, errors(-20, -5, 5, 20), risk=0.1, joint=False).solve()
    report = schedule.report(held_out=errors(-21, 24, 23, 1), calibrate=False)
    alone, together = read(report)[0]["first_page"]["failures"]
    assert [alone["rate"], alone["allowed"]] == [0.5, 0.1] and "reserve down" in alone["name"]
    assert [together["rate"], together["allowed"]] == [0.75, None]


def test_a_holdout_test_of_a_dispatch_is_no_proof(tmp_path):
    samples = errors(*np.random.default_rng(0).uniform(-20, 20, 200))
    model = dispatch(tmp_path, samples, risk=0.2, ball=Wasserstein())
    schedule = model.solve(calibration="holdout", method="cvar", n_jobs=1)
    assert not schedule.result["limits"].advice.proved and "tuned" in schedule.message
    data = read(schedule.report())[0]
    assert not data["proved"]
    assert not any("confidence" in claim for claim in data["first_page"]["proved"])


def test_what_cannot_be_tested_is_refused(tmp_path):
    samples = errors(-20, -5, 5, 20)
    with pytest.raises(InputError, match="fitted to"):
        dispatch(tmp_path, samples).solve().report(held_out=samples)
    with pytest.raises(InputError, match="no risk to test"):
        dispatch(tmp_path, None).solve().report(held_out=samples)


def test_a_replayed_bound_keeps_its_confidence_when_failures_are_few():
    """Of these series, a third have no failure, and so no excess that shows their correlation."""
    noise = np.random.default_rng(0).normal(size=(100, 920)) * np.sqrt(1 - 0.98**2)
    risk, bounds = 0.02, []
    for wind in signal.lfilter([1], [1, -0.98], noise)[:, 200:]:
        excess = pd.DataFrame({"shortfall": (stats.norm.ppf(risk) - wind).clip(0)})
        bounds.append(replayed_failure("it", 0.05, excess, wind, held_out=True).upper)
    assert np.mean(np.array(bounds) >= risk) >= 0.95


def test_names_stay_text_in_the_drawings():
    lines = pd.DataFrame({"from_bus": NAME, "to_bus": "b", "loading": 1.0, "risk": 0.02}, [NAME])
    supply = pd.DataFrame({NAME: [1.0, -2.0]}, [NAME, "b"])
    for figure in grid_figure([NAME, "b"], lines), schedule_figure(supply):
        texts = ElementTree.fromstring(draw(figure)).itertext()
        assert sum(text.startswith(NAME) for text in texts) == 2


def test_small_sources_are_added_together():
    figure = schedule_figure(pd.DataFrame([np.arange(13.0)]))
    assert [own.y[0] for own in figure.series] == [*range(5, 13), 1 + 2 + 3 + 4]


def test_a_large_lattice_is_laid_out_flat():
    nodes = np.arange(40 * 30).reshape(40, 30)
    starts = np.r_[nodes[:-1].ravel(), nodes[:, :-1].ravel()]
    ends = np.r_[nodes[1:].ravel(), nodes[:, 1:].ravel()]
    points = layout(nodes.size, starts, ends)
    truth = np.c_[np.divmod(nodes.ravel(), 30)]
    assert min(abs(np.corrcoef(points[:, k], truth[:, k])[0, 1]) for k in (0, 1)) > 0.98
