import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ccopt.cli import main

EVENT = "North + 2*'south farm' <= 40"


@pytest.fixture
def frame():
    values = np.random.default_rng(1).normal(0, 10, (400, 2)).round(2)
    times = pd.date_range("2024-01-01", periods=400, freq="h", name="time")
    return pd.DataFrame(values, times, ["north", "south farm"])


@pytest.fixture
def path(frame, tmp_path):
    frame.to_csv(tmp_path / "errors.csv")
    return tmp_path / "errors.csv"


@pytest.fixture
def answer(capsys):
    def answer(path, *flags, event=EVENT):
        assert main(["radius", str(path), "--event", event, "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return answer


@pytest.mark.parametrize(("p", "norm", "length"), [(1, "2", 5**0.5), (2, "1", 2), (1, "inf", 3)])
def test_the_radius_buys_the_clopper_pearson_bound(frame, path, answer, p, norm, length):
    distances = (40 - frame.to_numpy() @ [1, 2]) / length
    safe = np.sort(distances[distances >= 0])
    bound = stats.beta.ppf(0.1, len(safe), 400 - len(safe) + 1)
    moved = np.clip(len(safe) - 400 * bound - np.arange(len(safe)), 0, 1)
    found = answer(path, "--p", str(p), "--norm", norm, "--confidence", "0.9")
    assert found["radius"] == pytest.approx((moved @ safe**p / 400) ** (1 / p))
    assert found["risk_bound"] == pytest.approx(1 - bound)


def test_every_format_gives_the_same_radius(frame, path, answer):
    radius = answer(path)["radius"]
    frame.to_csv(path.with_suffix(".txt"), sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    frame.to_excel(path.with_suffix(".xlsx"))
    frame.to_parquet(path.with_suffix(".parquet"))
    for suffix in (".txt", ".xlsx", ".parquet"):
        assert answer(path.with_suffix(suffix))["radius"] == radius
    assert answer(path, event="-north-2*'south farm'>=-40")["radius"] == radius


def test_rows_sorted_by_value_are_put_back_in_time_order(frame, path, answer):
    radius = answer(path)["radius"]
    frame.sort_values("south farm").to_csv(path)
    assert answer(path)["radius"] == radius


def test_weights_of_zero_leave_rows_out(frame, path, answer):
    frame[:200].to_csv(path)
    radius = answer(path)["radius"]
    frame.assign(w=np.repeat([3, 0], 200)).to_csv(path)
    assert answer(path, "--weights", "W")["radius"] == pytest.approx(radius)


def test_missing_values_are_dropped_only_on_request(frame, path, answer, capsys):
    frame.iloc[5, 0] = np.nan
    frame.to_csv(path)
    assert main(["radius", str(path), "--event", EVENT]) == 2
    out, err = capsys.readouterr()
    assert not out and "line 7, column 'north'" in err and "--drop-missing" in err
    found = answer(path, "--drop-missing")
    assert found["sample_count"] == 399 and "line 7" in found["notes"][0]
    assert answer(path, event="'south farm' <= 15")["sample_count"] == 400


def test_text_and_report(path, answer, capsys):
    radius, report = answer(path, "--p", "inf")["radius"], path.with_suffix(".html")
    assert main(["radius", str(path), "--event", EVENT, "--p", "inf", "--report", str(report)]) == 0
    for content in (capsys.readouterr().out, report.read_text(encoding="utf-8")):
        assert f"Use a radius of {radius:.4g}." in content
        brief = content.partition("In brief")[2].partition("The decision")[0]
        assert "Recommended radius" in brief and f"{radius:.4g}" in brief


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--event", "nort <= 1"], "Did you mean 'north'"),
        (["--event", "time <= 1"], "line 2, column 'time'"),
        (["--event", "north >= 1000"], "No sample lies inside"),
        (["--confidence", "95"], "0.95"),
        (["--norm", "3"], "1, 2 or inf"),
        (["--timezone", "Mars"], "not known"),
        (["--report", "no/such/folder.html"], "no folder"),
    ],
)
def test_bad_input_gets_a_message(path, capsys, flags, message):
    assert main(["radius", str(path), "--event", EVENT, *flags]) == 2
    assert message in capsys.readouterr().err


def test_the_report_never_replaces_the_samples(path, capsys):
    path = path.rename(path.with_suffix(".txt"))
    before = path.read_bytes()
    assert main(["radius", str(path), "--event", EVENT, "--report", str(path)]) == 2
    assert "overwrite" in capsys.readouterr().err and path.read_bytes() == before


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ccopt", "--help"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "radius" in done.stdout and "dispatch" in done.stdout and "ccopt.cli" in loaded
    assert not loaded & {"cvxpy", "pyomo", "pandas", "matplotlib", "pyarrow", "scipy.stats"}


def test_a_code_stops_the_command_and_its_advice_works(frame, path, answer, capsys):
    frame[3:].to_csv(path)
    radius = answer(path)["radius"]
    frame.iloc[:3, 0] = -99.99
    frame.to_csv(path)
    assert main(["radius", str(path), "--event", EVENT, "--drop-missing"]) == 2
    assert "--missing -99.99," in capsys.readouterr().err
    assert answer(path, "--missing", "-99,99")["radius"] == radius
    assert answer(path, "--missing", "none")["sample_count"] == 400


def test_bounds_keep_the_worst_case_in(frame, path, answer):
    frame.clip(upper=[99, 12]).to_csv(path)
    north, south = frame.clip(upper=[99, 12]).to_numpy().T
    slacks = 40 - north - 2 * south
    # Under the 1-norm the south moves first, as far as its bound.
    distances = slacks - np.minimum(slacks / 2, 12 - south)
    safe = np.sort(distances[slacks >= 0])
    bound = stats.beta.ppf(0.05, len(safe), 400 - len(safe) + 1)
    moved = np.clip(len(safe) - 400 * bound - np.arange(len(safe)), 0, 1)
    found = answer(path, "--norm", "1", "--bounds", "-50 <= south_farm <= 12", "--independent")
    assert found["radius"] == pytest.approx(moved @ safe / 400)
    assert found["support"]["lower"] == ["-inf", -50]
    assert answer(path)["support"] is None


def test_bounds_on_other_columns_can_make_the_event_certain(path, answer):
    bounds = ["--bounds", "north + south_farm <= 60", "--support", "south_farm >= -40"]
    assert answer(path, *bounds, event="north <= 100")["risk_bound"] == 0
    assert answer(path, *bounds, event="north <= 99")["risk_bound"] > 0


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ("north >= 0", "The sample at time 2024-01-01 0"),
        ("5 <= north <= 1", "The --bounds allow nothing"),
        ("north=0:5", "In --bounds"),
    ],
)
def test_bad_bounds(path, capsys, bounds, message):
    assert main(["radius", str(path), "--event", EVENT, "--bounds", bounds]) == 2
    assert message in capsys.readouterr().err
