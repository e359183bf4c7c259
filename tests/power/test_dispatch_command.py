import hashlib
import json
import re

import pandas as pd
import pytest
from power_cases import wind_tables, write_triangle

from ccopt.cli import main

FARMS = "farm,bus,capacity\nnorth,70,60\nsouth,25,60\n"


@pytest.fixture
def files(tmp_path):
    forecast, actual = wind_tables(300)
    paths = {name: tmp_path / f"{name}.csv" for name in ("forecast", "actual", "farms")}
    forecast.to_csv(paths["forecast"])
    actual.iloc[:-10].to_csv(paths["actual"])
    paths["farms"].write_text(FARMS)
    return {"case": write_triangle(tmp_path)} | paths


def command(files, *extra):
    wind = [f"--{name}={path}" for name, path in files.items() if name != "case"]
    return ["dispatch", str(files["case"]), *wind, "--radius=0.05", *extra]


def answer(capsys, arguments, code=0):
    assert main([*arguments, "--json"]) == code
    return json.loads(capsys.readouterr().out)


def test_deterministic_case(files, capsys):
    found = answer(capsys, ["dispatch", str(files["case"]), "--deterministic"])
    assert (found["status"], found["objective"]) == ("optimal", pytest.approx(5400))
    assert [bus["price"] for bus in found["buses"]] == pytest.approx([10, 30, 50])


def test_the_first_hour_without_an_actual_is_dispatched(files, capsys):
    found = answer(capsys, command(files))
    forecast = wind_tables(300)[0].iloc[290]
    assert pd.Timestamp(found["time"]) == forecast.name
    assert [farm["forecast"] for farm in found["farms"]] == forecast.tolist()
    assert found["held_out"]["samples"] == 58
    assert found["objective"] > answer(capsys, command(files, "--deterministic"))["objective"]


def test_the_expected_balancing_cost_stands_by_itself(files, capsys):
    found = answer(capsys, command(files))
    parts = [found[f"{part}_cost"] for part in ("energy", "reserve", "balancing")]
    assert abs(parts[-1]) > 1
    assert [found["objective"], found["expected_cost"]] == pytest.approx([sum(parts)] * 2)
    assert main(command(files)) == 0
    assert re.search(rf"Expected balancing\W+{abs(parts[-1]):.2f}", capsys.readouterr().out)


def test_files_as_a_european_spreadsheet_saves_them(files, capsys):
    clean = answer(capsys, command(files))["objective"]
    wind_tables(300)[0][["south", "north"]].to_csv(
        files["forecast"], sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", encoding="utf-8-sig"
    )
    files["farms"].write_text("Name;Bus ID;Capacity (MW)\r\nNorth;70;60,0\r\nSouth;25;60,0\r\n")
    assert answer(capsys, command(files))["objective"] == pytest.approx(clean)


def test_the_hour_is_on_the_clock_that_the_user_names(files, capsys):
    found = answer(capsys, command(files, "--timezone=Asia/Tokyo", "--hour=2024-01-10T05:00"))
    assert found["time"] == "2024-01-10T05:00:00+09:00"
    assert found["farms"][0]["forecast"] == wind_tables(300)[0].loc["2024-01-10 05:00", "north"]


def test_a_plain_hour_against_times_with_offsets_is_said_to_be_utc(files, capsys):
    for name, table in zip(("forecast", "actual"), wind_tables(300), strict=True):
        table.tz_localize("Asia/Tokyo").to_csv(files[name])
    for hour, row in ("05:00", "14:00"), ("05:00+09:00", "05:00"):
        assert main(command(files, f"--hour=2024-01-10T{hour}", "--deterministic", "--json")) == 0
        printed, is_plain = capsys.readouterr(), "+" not in hour
        found, note = json.loads(printed.out), "Took the time as 2024-01-10 05:00 UTC"
        assert found["farms"][0]["forecast"] == wind_tables(300)[0]["north"][f"2024-01-10 {row}"]
        assert (note in printed.err) == (note in " ".join(found["notes"])) == is_plain


def test_report(files, tmp_path):
    report = tmp_path / "report.html"
    assert main(command(files, "--method=cvar", "--jobs=1", f"--report={report}")) == 0
    page = report.read_text(encoding="utf-8")
    assert all(part in page for part in ("Dispatch", "Line loading", "Held-out results", "adius"))


def test_an_infeasible_case_says_why(tmp_path, capsys):
    case = write_triangle(tmp_path, ("70 1 300", "70 1 900"))
    found = answer(capsys, ["dispatch", str(case)], code=1)
    assert (found["status"], found["objective"]) == ("infeasible", None)
    assert "900.0 MW of load" in found["message"]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("case", "mpc.branch", "mpc.twig", "no mpc.branch"),
        ("farms", "south,25", "south,26", "Farm south is on bus 26, which does not exist"),
        ("farms", "south,25", "south,2.5", "whole number"),
        ("farms", "south", "north", "a name of its own"),
        ("farms", "south", "east", "east"),
        ("farms", "25,60", "25,0", "capacity above 0"),
        ("actual", "2024-", "2023-", "do not overlap"),
    ],
)
def test_bad_files_name_the_cause(files, capsys, name, old, new, cause):
    files[name].write_text(files[name].read_text().replace(old, new))
    assert main(command(files)) == 2
    assert cause in capsys.readouterr().err


def test_wind_needs_all_three_files(files, capsys):
    del files["farms"]
    assert main(command(files)) == 2
    assert "Add --farms" in capsys.readouterr().err


def test_the_report_names_the_command_and_hashes_every_input(files, tmp_path, capsys):
    report = tmp_path / "report.txt"
    assert main(command(files, "--method=cvar", "--jobs=1", f"--report={report}")) == 0
    page = "".join(report.read_text(encoding="utf-8").split())
    assert all(hashlib.sha256(file.read_bytes()).hexdigest() in page for file in files.values())
    assert f"ccoptdispatch{files['case'].name}--forecast=forecast.csv" in page
    assert str(tmp_path) not in page


def test_an_outage_is_survived_within_the_emergency_rating(files, capsys):
    def cost(*extra):
        return answer(capsys, ["dispatch", str(files["case"]), *extra])["objective"]

    assert cost("--contingencies=N-1", "--emergency-rating=3") == pytest.approx(cost())
    assert cost("--contingencies= 10-25,", "--emergency-rating=1.1") > cost() + 1


def test_spill_can_be_priced_or_ruled_out(files, capsys):
    def caps(*extra):
        found = answer(capsys, command(files, "--reserve-cost=15", *extra))
        return [float(farm["cap"]) for farm in found["farms"]]

    assert sum(caps()) < sum(caps("--spill-cost=100"))
    assert caps("--no-spill") == [float("inf")] * 2


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--contingencies=1-2", "no AC line 1-2"),
        ("--emergency-rating=1.2", "Add --contingencies"),
        ("--spill-cost=-1", "from 0 up"),
    ],
)
def test_bad_options_name_the_cause(files, capsys, flag, cause):
    assert main(command(files, flag)) == 2
    assert cause in capsys.readouterr().err


def test_no_progress_is_written_to_a_log(files, capsys):
    assert main(command(files, "--radius=auto", "--risk=0.3", "--method=cvar", "--jobs=1")) == 0
    assert not capsys.readouterr().err
