import json
import re
from dataclasses import replace

import numpy as np
import pytest
from commitment_cases import DAY, RISK, held_out_failures, ring

from ccopt import InputError, Wasserstein
from ccopt.models.commitment import build_commitment
from ccopt.models.commitment_report import commitment_report
from ccopt.pyomo import solve

SCRIPT = "<script>alert(1)</script>"


def committed(system, **options):
    usual = {"risk": RISK, "ball": Wasserstein(0.05), "window_days": 30}
    m = build_commitment(system, DAY, **usual | options)
    return m, solve(m, gap=0.01)


def test_the_first_page_agrees_with_a_power_flow_and_the_order_of_merit(tmp_path):
    system = ring(rating=200.0, pmin=0.0, constant=0.0, pmax=200.0, ramp=200.0)
    grid = replace(system.grid, units=system.grid.units.rename({"coal": SCRIPT}))
    m, result = committed(replace(system, grid=grid))
    report = commitment_report(m, result, tmp_path / "day.html", leaves_out=["No ice."])
    page = json.loads(report.json())["first_page"]
    net = system.load.loc[DAY].sum(axis=1) - system.wind.forecast.loc[DAY].sum(axis=1)
    assert page["baseline"]["objective"] == pytest.approx(10 * net.sum(), rel=1e-3)
    assert page["extra_cost"] > m.reserve_cost() / 2
    failed = np.any(held_out_failures(system, m), axis=0)[:, : 30 * 24]
    hourly, daily = page["failures"]
    assert (hourly["rate"], hourly["tested_on"]) == (
        pytest.approx(failed.mean(1).max()),
        "held out",
    )
    assert hourly["max_excess"] >= daily["max_excess"] > 0
    assert daily["rate"] == pytest.approx(np.any([failed[t, t::24] for t in range(24)], 0).mean())
    html = (tmp_path / "day.html").read_text(encoding="utf-8")
    assert SCRIPT not in html
    assert all(text in html for text in ["&lt;script", "No ice.", "lines at risk", "<img"])


def test_overloads_and_shed_load_come_first():
    system = ring()
    page = first_page(*committed(system, line_limits=False))
    assert "ignores the lines" in page["alerts"][0]
    assert all(each["name"].startswith("the reserve") for each in page["failures"])
    system.load.loc[f"{DAY} 18:00", 3] = 900
    report = commitment_report(*committed(system, joint_hours=[8, 9]))
    page, text = report.data["first_page"], str(report)
    assert re.search(r"Where load is shed.*\n.*\n.*\n +18:00 +3 +900 ", text)
    assert "all day" in text
    assert "≤ column 0 ≤" in " ".join(text.split())
    assert "in 1 of the hours: most at 18:00" in page["alerts"][0]
    assert [each["allowed"] for each in page["failures"]] == [RISK, RISK, None]


def first_page(m, result):
    return commitment_report(m, result).data["first_page"]


def test_tomorrow_has_no_held_out_errors_and_says_so():
    system = ring(rating=200.0)
    m, result = committed(replace(system, wind=system.wind.before(DAY)))
    assert {each["tested_on"] for each in first_page(m, result)["failures"]} == {"in-sample"}
    with pytest.raises(InputError, match="was fitted to"):
        commitment_report(m, result, held_out=system.wind)
    m.output["coal", 3].value += 1
    with pytest.raises(InputError, match="latest result"):
        commitment_report(m, result)


def test_no_confidence_is_called_proved():
    m, result = committed(ring(rating=200.0), ball=Wasserstein())
    assert "measured, not proved, since the model was tuned" in result.message
    assert not any(each.advice.proved for each in result.constraints)
    assert "confidence is proved" not in " ".join(str(commitment_report(m, result)).split())


def test_without_a_schedule_there_is_nothing_to_sign():
    m = build_commitment(ring(pmax=10.0), DAY, ball=Wasserstein(0), window_days=5, shed_cost=None)
    page = first_page(m, solve(m, explain=False))
    assert "no schedule to sign" in page["alerts"][0]


def test_the_report_speaks_of_hours_and_wind_and_not_of_the_models_rows():
    m, result = committed(ring(rating=200.0))
    words = " ".join(str(commitment_report(m, replace(result, bound=result.objective))).split())
    assert not re.findall(r"in each row|worst row|pooled|more than 0%", words)
    assert words.count("Curtailed wind is") == words.count("Spilled wind is") == 1


def test_raw_errors_cannot_validate_a_commitment_on_the_network():
    m, result = committed(ring(rating=200.0), joint_hours=[8, 9])
    for constraint, hours in (m.covered[3], 22), (m.jointly_covered, 2):
        with pytest.raises(InputError, match="replay"):
            result[constraint].validate(np.zeros((50, hours)))
    m, result = committed(ring(), line_limits=False, window_days=5)
    assert result[m.covered[3]].validate(np.zeros((50, 24))).rate == 0
