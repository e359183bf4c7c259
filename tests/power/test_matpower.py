import numpy as np
import pandas as pd
import pytest
from power_cases import TRIANGLE, UNLIMITED, add_row, append, triangle

from ccopt import InputError
from ccopt.models.dispatch import Dispatch
from ccopt.models.matpower import pglib_case, read_matpower

# PGLib-OPF's BASELINE.md, in $/h to five digits.
PUBLISHED = {
    "5_pjm": 17480,
    "14_ieee": 2051.5,
    "24_ieee_rts": 61001,
    "30_ieee": 7472.8,
    "73_ieee_rts": 183000,
    "118_ieee": 93101,
    "300_ieee": 517850,
    "1354_pegase": 1218200,
}


def cost(grid):
    return Dispatch(grid).solve().result.objective


@pytest.mark.parametrize(("case", "published"), PUBLISHED.items())
def test_published_dc_costs(case, published):
    assert float(f"{cost(pglib_case(case, dc_model='pglib')):.5g}") == published


def test_congestion_sets_outputs_and_prices(tmp_path):
    schedule = Dispatch(triangle(tmp_path)).solve()
    assert schedule.units["output"].to_dict() == pytest.approx({1: 180, 2: 120})
    # One more MW at bus 70 takes 2 MW from the dear unit and 1 MW less from the cheap one.
    assert schedule.buses["price"].to_dict() == pytest.approx({10: 10, 25: 30, 70: 50})
    assert schedule.lines.loc["10-70", "loading"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([UNLIMITED], 3000),
        ([("0.1 0 160", "0.1 0 Inf")], 3000),
        ([("160 0 0 0 0 1", "160 0 0 0 0 0")], 3000),
        ([UNLIMITED, ("10 0 0 0 0 1 100 1", "10 0 0 0 0 1 100 0")], 9000),
        ([UNLIMITED, ("70 1 300 0 0", "70 1 300 0 20")], 3200),
        ([add_row("bus", "99 4 50 0 0 0 1 1 0 230 1 1.1 0.9")], 5400),
        ([add_row("bus", "99 1 0 0 0 0 1 1 0 230 1 1.1 0.9")], 5400),
        ([("-360 360", "0 0")], 5400),
        ([(" -360 360", "")], 5400),
        ([("160 0 0 0 0 1 -360 360", f"0 0 0 0 0 1 -360 {np.degrees(0.16)}")], 5400),
        # Marginal costs meet at 10 + 0.2 * 100 = 30.
        ([UNLIMITED, ("2 10 0;", "3 0.1 10 7;")], 1000 + 1000 + 7 + 6000),
        # 10 $/MWh up to 200 MW, and 40 beyond.
        ([UNLIMITED, ("2 0 0 2 10 0", "1 0 0 3 0 0 200 2000 400 10000")], 5000),
        # A load of up to 50 MW that is worth 25 $/MWh is served at bus 10, where power costs 10.
        (
            [add_row("gen", "10 0 0 0 0 1 100 1 0 -50"), add_row("gencost", "2 0 0 2 25 0")],
            5400 - 50 * 15,
        ),
        (
            [
                add_row("bus", "99 4 0 0 0 0 1 1 0 230 1 1.1 0.9"),
                add_row("branch", "99 70 0 0.1 0 0 0 0 0 0 1 -360 360"),
                add_row("gen", "99 0 0 0 0 1 100 1 900 0"),
                add_row("gencost", "2 0 0 2 1 0"),
            ],
            5400,
        ),
        (
            [
                add_row("bus", "99 3 50 0 0 0 1 1 0 230 1 1.1 0.9"),
                add_row("gen", "99 0 0 0 0 1 100 1 900 0"),
                add_row("gencost", "2 0 0 2 1 0"),
            ],
            5450,
        ),
    ],
    ids=[
        "unlimited line",
        "infinite rating",
        "line out",
        "unit out",
        "shunt",
        "isolated bus",
        "empty island",
        "angle limits of 0",
        "no angle columns",
        "angle limit",
        "quadratic",
        "piecewise",
        "dispatchable load",
        "unit on an isolated bus",
        "island",
    ],
)
def test_case_features(tmp_path, edits, expected):
    assert cost(triangle(tmp_path, *edits)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("dc_model", "direct"),
    # The direct line has x = 0.2 after its tap, or x/(r² + x²) = 5; the way round has x = 0.2.
    [("matpower", 150 - 100 * np.radians(6) / 0.4), ("pglib", 150)],
)
def test_dc_conventions(tmp_path, dc_model, direct):
    grid = triangle(tmp_path, ("0 0.1 0 160 0 0 0 0", "0.1 0.1 0 0 0 0 2 6"), dc_model=dc_model)
    assert Dispatch(grid).solve().lines.loc["10-70", "flow"] == pytest.approx(direct)
    assert grid.flows(np.array([300.0, 0, -300]))[1] == pytest.approx(direct)


def test_ptdf(tmp_path):
    factors = triangle(tmp_path).ptdf(pd.Series([70, 10]))
    assert factors == pytest.approx(np.array([[-1, 0], [-2, 0], [-1, 0]]) / 3)


@pytest.mark.parametrize(
    "saved",
    [
        TRIANGLE.replace("\n", "\r\n").encode("utf-8-sig"),
        ("% Zürich\n" + TRIANGLE).encode("cp1252"),
        TRIANGLE.replace(" 0", ", 0").encode(),
        TRIANGLE.replace(";\n  ", "; ").encode(),
        TRIANGLE.replace(";\n", "\n").encode(),
        TRIANGLE.replace("230 ", "230 ... more\n").encode(),
        TRIANGLE.replace("400 0;", "400 0; % see [1];").encode(),
        ("% mpc.gen = [1 2];\n%{\nmpc.bus = [];\n%}\n" + TRIANGLE).encode(),
        TRIANGLE.replace("mpc", "net").encode(),
        (TRIANGLE + "mpc.bus_name = {'50%'; 'mpc = 2'; 'St. John''s'};").encode(),
        (TRIANGLE + 'mpc.gen_name = {"a; %"; "b]"};\nmpc.areas = [1 10];\nend\n').encode(),
        (TRIANGLE + "define_constants; mpc.A = []; spare = [1 2], mpc.note = 'x';").encode(),
        (TRIANGLE + "%{\n%{\n%}\nmpc.gen(1, 9) = 5;\n%}\n").encode(),
        TRIANGLE.replace("mpc = triangle", "[mpc] = triangle()").encode(),
        TRIANGLE.replace("function mpc = triangle", "mpc = struct();").encode(),
    ],
)
def test_other_spellings_give_the_same_grid(tmp_path, saved):
    (tmp_path / "saved.m").write_bytes(saved)
    assert cost(read_matpower(tmp_path / "saved.m")) == pytest.approx(5400)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (("mpc.gencost", "mpc.other"), "no mpc.gencost"),
        (("30 0;\n];", "30"), "cut short"),
        (("0.9;\n];", "0.9;"), "mpc.bus is not a table"),
        (("70 1 300", "70 1 lots"), "Row 3 of mpc.bus has 'lots' in column 3"),
        (("70 1 300", "70 1 NaN"), "Row 3 of mpc.bus"),
        (("70 1 300 0", "70 1 300"), "Row 3 of mpc.bus has 12 values"),
        (("25 2 0", "10 2 0"), "bus number 10"),
        (("25 70 0", "25 71 0"), "Row 3 of mpc.branch names bus 71"),
        (("10 25 0 0.1", "10 25 0 0"), "Row 1 of mpc.branch has no reactance"),
        (("0 160", "0 -160"), "negative rating"),
        (("1 400 0", "1 400 500"), "Pmin above Pmax"),
        (("100 1 400", "100 0 400"), "No unit is in service"),
        (("  2 0 0 2 30 0;\n", ""), "1 rows, but mpc.gen has 2"),
        (("2 30 0", "3 30 0"), "announces 3"),
        (("2 30 0", "4 1 0 30 0"), "degree 2"),
        (("2 30 0", "3 -1 30 0"), "convex"),
        (("2 0 0 2 30 0", "1 0 0 3 0 0 100 5000 400 6000"), "not convex"),
        (("30 0;\n];", "30 0;\n];\nmpc.bus(:, PD) = mpc.bus(:, PD) / 1e3;"), "MATLAB code"),
        (("30 0;\n];", "30 0;\n]; mpc.gen(1, 9) = 5;"), "MATLAB code"),
        (("30 0;\n];", "30 0;\n];\nmpc = scale_load(2, mpc);"), "MATLAB code"),
        (("30 0;\n];", "30 0;\n] * 2;"), "MATLAB code"),
        (("mpc.baseMVA = 100", "mpc.baseMVA = 100 / 2"), "MATLAB code"),
        (append("mpc.gen(mpc.gen(:, 1) == 25, 8) = 0;"), r"== 25, 8\) = 0.*savecase"),
        (append("mpc.('gen')(1, 9) = 5;"), "MATLAB code"),
        (append("changes"), "MATLAB code.*changes"),
        (append("eval('mpc.gen(1, 9) = 5');"), "MATLAB code"),
        (append("mpc.gen = [mpc.gen; mpc.gen];"), "MATLAB code"),
        (append("mpc.baseMVA = 10;"), "more than once"),
        (append("if false\nmpc.dcline = [];\nend"), "MATLAB code.*if false"),
        (("mpc.gencost", "return\nmpc.gencost"), "MATLAB code.*return"),
        (append("mpc = toggle_dcline(mpc, 'off');"), "MATLAB code"),
        (append("mpc.A = sparse(1, 4, 1, 1, 5); mpc.u = 1;"), r"constraints \(mpc.A, mpc.u\)"),
        (append("mpc.N = [0 0 0 1 0]; mpc.Cw = 5;"), r"user costs \(mpc.N, mpc.Cw\)"),
        (append("mpc.if.map = [1 2];"), r"interface limits \(mpc.if\)"),
        (append("mpc.reserves.req = 60;"), "zonal reserves"),
        (append("mpc.softlims.RATE_A.hl_mod = 'remove';"), "soft limits"),
        (append("mpc.storage = [10 5];"), r"unknown fields \(mpc.storage\).*Delete"),
        (append("mpc.u = 1; mpc.bus(3, 3) = 9;"), "savecase.*mpc.u"),
        (("25 2 0", "25 3 0"), "Buses 10, 25 .* reference"),
        (("25 2 0", "25 7 0"), "Row 2 of mpc.bus has the type 7"),
        (("0.1", "0,1"), "decimal commas"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, edit, cause):
    with pytest.raises(InputError, match=f"triangle.m: .*{cause}"):
        triangle(tmp_path, edit)


def test_reactances_that_cancel(tmp_path):
    grid = triangle(tmp_path, ("10 25 0 0.1", "10 25 0 -0.2"))
    with pytest.raises(InputError, match="negative ones: 10-25"):
        grid.ptdf(pd.Series([70]))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_matpower(tmp_path / "absent.m")


def test_island_without_supply(tmp_path):
    grid = triangle(tmp_path, add_row("bus", "99 1 50 0 0 0 1 1 0 230 1 1.1 0.9"))
    schedule = Dispatch(grid).solve()
    assert schedule.result.status == "infeasible"
    assert "island of buses 99 has 50.0 MW" in schedule.message
    assert schedule.units["output"].isna().all()
