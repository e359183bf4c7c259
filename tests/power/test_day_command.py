import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from power_cases import UNLIMITED, triangle, wind_tables, write_triangle

from ccopt import InputError
from ccopt.cli import main
from ccopt.models.day_files import read_day, read_storage
from ccopt.tables.options import ReadOptions

START = pd.Timestamp("2024-01-11")
TEXTS = {
    "farms": "farm,bus,capacity\nnorth,70,60\nsouth,25,60\n",
    "load": "time,load\n2024-01-11 00:00,200\n2024-01-11 01:00,320\n2024-01-11 02:00,280\n",
    "storage": "name,bus,power,energy,efficiency\n<b>store,70,20,40,0.81\n",
    "ramps": "unit,ramp\n1,50\n",
}


@pytest.fixture
def files(tmp_path):
    paths = {name: tmp_path / f"{name}.csv" for name in ("forecast", "actual", *TEXTS)}
    for name, table in zip(("forecast", "actual"), wind_tables(300), strict=True):
        table.to_csv(paths[name])
    for name, text in TEXTS.items():
        paths[name].write_text(text)
    return {"case": write_triangle(tmp_path)} | paths


def command(files, *extra, only=("forecast", "actual", *TEXTS)):
    given = [f"--{name}={files[name]}" for name in only]
    day = ["--hours=3", "--hour=2024-01-11", "--radius=0.05", "--jobs=1"]
    return ["dispatch", str(files["case"]), *given, *day, *extra]


def answer(capsys, arguments, code=0):
    assert main([*arguments, "--json"]) == code
    return json.loads(capsys.readouterr().out)


def written(tmp_path, text):
    (path := tmp_path / "table.csv").write_text(text)
    return path


def test_a_day_on_the_users_own_files(files, tmp_path, capsys):
    report = tmp_path / "day.html"
    found = answer(capsys, command(files, f"--report={report}"))
    assert [step["load"] for step in found["steps"]] == [200, 320, 280]
    assert max(step["worst_case_risk"] for step in found["steps"]) <= 0.05 + 1e-9
    assert max(row["participation"] for row in found["storage"]) > 0.1
    outputs = [row["output"] for row in found["units"] if row["unit"] == 1]
    assert 0 < abs(np.diff(outputs)).max() <= 50 + 1e-6
    assert found["held_out"]["runs"] == 20
    certain = answer(capsys, command(files, "--deterministic"))
    extra = found["expected_cost"] - certain["expected_cost"]
    assert found["first_page"]["extra_cost"] == pytest.approx(extra)
    page = report.read_text(encoding="utf-8")
    assert all(hashlib.sha256(file.read_bytes()).hexdigest() in page for file in files.values())
    assert "In each step by itself" in page
    assert "<b>store" not in page


def test_without_wind_or_storage(files, capsys):
    found = answer(capsys, ["dispatch", str(files["case"]), "--hours=2"])
    assert (found["status"], found["expected_cost"]) == ("optimal", pytest.approx(2 * 5400))
    assert "nothing is uncertain" in found["message"]
    assert main(command(files, "--hours=1", only=["load", "storage"])) == 0
    assert "1 step of 1 h" in capsys.readouterr().out


def test_a_day_on_which_the_clocks_go_back_has_each_hour_once(files, capsys):
    hours = [0, 1, 2, 2, 3]
    files["load"].write_text(
        "time,load\n" + "".join(f"2024-10-27 0{h}:00,{200 + k}\n" for k, h in enumerate(hours))
    )
    arguments = command(files, "--hour=2024-10-27", "--hours=5", only=["load"])
    found = answer(capsys, [*arguments, "--timezone=Europe/Berlin"])
    assert [step["load"] for step in found["steps"]] == pytest.approx(range(200, 205))
    assert [step["time"][11:] for step in found["steps"][2:4]] == [
        "02:00:00+02:00",
        "02:00:00+01:00",
    ]
    assert main(arguments) == 2
    assert "--timezone" in capsys.readouterr().err


def test_a_time_limit_that_is_too_short_gives_no_schedule(files, capsys):
    found = answer(capsys, command(files, "--time-limit=0.001"), code=1)
    assert "time limit" in found["message"]
    assert "steps" not in found


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--individual", "--individual does not combine"),
        ("--curtailment=by-farm", "by-farm does not combine"),
        ("--hours=0", "from 1 to 744"),
        ("--hours=4", "no load for 2024-01-11 03:00"),
        ("--hours=100", "no complete forecast"),
    ],
)
def test_bad_flags_name_the_cause(files, capsys, flag, cause):
    assert main(command(files, flag)) == 2
    assert cause in capsys.readouterr().err


def test_a_days_files_need_hours_and_are_never_overwritten(files, tmp_path, capsys):
    assert main(["dispatch", str(files["case"]), f"--storage={files['storage']}"]) == 2
    assert "Add --hours" in capsys.readouterr().err
    files["load"] = files["load"].rename(tmp_path / "load.txt")
    assert main(command(files, f"--report={files['load']}")) == 2
    assert files["load"].read_text() == TEXTS["load"]


@pytest.mark.parametrize(
    "text",
    [
        "hour,load\n1,150\n2,240\n",
        "factor\n0.5\n0.8\n",
        "hour,factor [pu]\n1,0.5\n2,0.8\n",
        "hour,Load factor (p.u.)\n1,0.5\n2,0.8\n",
        "hour,System load\n1,150\n2,240\n",
        "hour,load [%]\n1,50%\n2,80%\n",
        "hour,load\n,%\n1,50\n2,80\n",
        "hour,price,factor [%]\n1,9,50\n2,9,80\n",
        *(f"hour,{name}\n1,50\n2,80\n" for name in ("factor (%)", "factor %", "load [%]")),
        "time;Load [GW]\n11.01.2024 00:00;0,15\n11.01.2024 01:00;0,24\n13.01.2024 00:00;1\n"
        "13.01.2024 01:00;1\n",
        "time,bus 70,25\n2024-01-11 00:00,100,50\n2024-01-11 01:00,200,40\n",
        "time,load [MWh]\n2024-01-11 00:00,70\n2024-01-11 00:30,80\n2024-01-11 01:00,120\n"
        "2024-01-11 01:30,120\n",
    ],
)
def test_forms_of_the_load(tmp_path, text):
    times = pd.date_range(START, periods=2, freq="h")
    day = read_day(triangle(tmp_path), times, load=written(tmp_path, text))
    assert day.load.sum(axis=1).tolist() == pytest.approx([150, 240])


def test_an_hourly_load_holds_over_shorter_steps(files, tmp_path):
    times = pd.date_range(START, periods=4, freq="30min")
    day = read_day(triangle(tmp_path), times, load=files["load"])
    assert (day.step_hours, day.load[70].tolist()) == (0.5, [200, 200, 320, 320])


def test_one_workbook_holds_all_of_a_days_tables(files, tmp_path):
    def workbook(**sheets):
        with pd.ExcelWriter(path := tmp_path / "day.xlsx") as book:
            for sheet, kind in sheets.items():
                pd.read_csv(files[kind]).to_excel(book, sheet_name=sheet, index=False)
        return read_day(triangle(tmp_path), hours=3, **dict.fromkeys(sheets.values(), path))

    day = workbook(Load="load", storage="storage", ramps="ramps")
    assert (day.load.sum().sum(), day.storage["power"].sum(), day.ramps[0]) == (800, 20, 50)
    with pytest.raises(InputError, match=r"sheets \(load, other\), name the one to read 'storage'"):
        workbook(load="load", other="storage")


def test_a_start_that_is_taken_as_utc_is_noted(tmp_path):
    rows = "".join(f"2024-10-27T0{h}:00+02:00,{200 + h}\n" for h in range(3))
    given = {"load": written(tmp_path, "time,load\n" + rows), "hours": 1}
    for start, load in ("2024-10-27", 202), ("2024-10-27T00:00+02:00", 200):
        day = read_day(triangle(tmp_path), start=start, **given)
        assert day.load.sum().sum() == load
        assert any("00:00 UTC" in note for note in day.notes) == (load == 202)


def test_storage_in_other_units(tmp_path):
    text = "Bus;Power (kW);Energy [MWh];Efficiency (%);Initial;Owner\n70;2500;10,5;81;20%;town\n"
    row = read_storage(written(tmp_path, text), ReadOptions()).loc["battery 1"]
    expected = {"bus": 70, "power": 2.5, "energy": 10.5, "efficiency": 0.81, "initial": 2.1}
    assert row.to_dict() == pytest.approx(expected)


def test_ramps_replace_those_of_the_case(tmp_path):
    ramps = written(tmp_path, "unit,ramp [MW/min],initial output\n2,0.5,80\n")
    day = read_day(triangle(tmp_path, UNLIMITED), ramps=ramps, hours=2)
    assert day.ramps.tolist() == [np.inf, 30]
    assert day.grid.units.at[2, "initial_output"] == 80


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("load", "load\n0.5\n0.8\n", "under 'factor'"),
        ("load", "load\n200\n", "one row for each of the 2 steps"),
        ("load", "hour,load\n2,200\n1,210\n", "does not follow"),
        ("load", "hour,25\n1,200\n2,210\n", "no column for buses 70"),
        ("load", "hour,70,71\n1,200,1\n2,210,1\n", "bus 71"),
        ("load", "east,west\n100,100\n100,100\n", "named 'load'"),
        ("load", "hour,price\n1,80\n2,90\n", "named 'load'"),
        ("load", "hour,wind [MW]\n1,80\n2,90\n", "named 'load'"),
        ("load", "hour,load [pu]\n1,8\n2,9\n", "not clear"),
        ("load", "hour,load [MVAr]\n1,80\n2,90\n", "not clear"),
        ("load", "hour,25,70\n1,80%,200\n2,90%,200\n", "not clear"),
        ("ramps", "unit,ramp,initial_output\n2,10,9000\n", "unit 2, 9000 MW, lies outside"),
        ("ramps", "unit,ramp,initial_output\n1,10,-5\n", "unit 1, -5 MW, lies outside"),
        ("storage", "bus,power,energy\n70,5,20\n", "efficiency"),
        ("storage", "bus,power,energy,efficiency\n70,5,20,85\n", "above 1"),
        ("storage", "bus,power,energy,efficiency,initial\n70,5,20,0.9,0.5\n", "MWh or a share"),
        ("storage", "bus,power,energy,efficiency,inital\n70,5,20,0.9,9\n", "'inital'"),
        ("ramps", "unit,ramp\n3,10\n", "no unit '3'"),
        ("ramps", "unit,ramp\n1,-10\n", "negative"),
        ("ramps", "unit,ramp\n1,10%\n", "percentages"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, kind, text, cause):
    with pytest.raises(InputError, match=cause):
        read_day(triangle(tmp_path), hours=2, **{kind: written(tmp_path, text)})


def test_an_idle_battery_has_no_range_and_its_final_charge_is_a_least(files, capsys):
    assert main(command(files, "--deterministic", "--hours=1")) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "scheduled to hold 20 MWh" in words and "must end with at least 20." in words
    assert "least final scheduled final" in words
