"""Which rows are samples: layouts that tools write, summaries, second tables and codes."""

import io

import numpy as np
import pandas as pd
import pytest

from ccopt import InputError

VALUES = np.random.default_rng(5).normal([100, 20], [10, 4], (30, 2)).round(2)
FRAME = pd.DataFrame(VALUES, columns=["north", "south"])
DAYS = pd.date_range("2024-01-01", periods=30)
LABELS = {
    "dates": DAYS.strftime("%Y-%m-%d"),
    "times": DAYS.strftime("%d.%m.%Y 12:00"),
    "months": pd.period_range("2020-01", periods=30, freq="M").strftime("%Y%m"),
    "quarters": pd.period_range("2020-01", periods=30, freq="Q").astype(str),
    "hours": [str(k % 24 + 1) for k in range(30)],
    "ids": [f"S{k}" for k in range(30)],
    "words": [first + second for first in "bcdfgh" for second in "aeiou"],
}
BODY = FRAME.to_csv(index=False, header=False)
DATED = FRAME.set_axis(DAYS).to_csv(header=False)


def found(table, columns=("north", "south")):
    return table.numbers(columns).to_numpy().tolist()


def saved(frame, kind):
    if kind == "xlsx":
        frame.to_excel(buffer := io.BytesIO())
        return buffer.getvalue()
    return frame.to_parquet() if kind == "parquet" else frame.to_csv(sep=";", decimal=",")


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    ("word", "at_top", "kind"),
    [
        ("Yhteensä", False, "csv"),
        ("合計", True, "csv"),
        ("", False, "csv"),
        ("Итого за год", False, "xlsx"),
        ("All", True, "parquet"),
    ],
)
def test_a_total_in_any_language(read, labels, word, at_top, kind):
    parts = [FRAME.set_axis(LABELS[labels]), FRAME.sum().to_frame(word).T]
    table = read(saved(pd.concat(parts[::-1] if at_top else parts).rename_axis("key"), kind))
    assert found(table) == VALUES.tolist()
    assert len(table.notes) == 1


@pytest.mark.parametrize("labels", LABELS)
def test_a_block_of_statistics(read, labels):
    block = FRAME.agg(["min", "max", "mean", "std"]).set_axis(["Lo", "Hi", "Moyenne", "Écart"])
    frame = pd.concat([FRAME.set_axis(LABELS[labels]), block.round(3)])
    assert found(read(frame.to_csv())) == VALUES.tolist()


@pytest.mark.parametrize("label", ["Summe Januar", "2024-01", "2024-01-10 Total", "Total 2024"])
def test_subtotals_among_dates(read, label):
    text = "date,north,south\n" + DATED.replace("2024-01-11", f"{label},999,99\n2024-01-11")
    assert found(read(text)) == VALUES.tolist()


def test_subtotals_beside_the_dates(read):
    rows = [f"A,{row}" for row in DATED.splitlines()]
    text = "\n".join(["site,date,north,south", *rows[:9], "A Ergebnis,,900,180", *rows[9:]])
    assert found(read(text)) == VALUES.tolist()


def test_a_total_without_any_labels(read):
    assert found(read("north,south\n" + BODY + "{},{}\n".format(*FRAME.sum()))) == VALUES.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        [f"{k + 1} {'Okt' if k > 20 else 'Sep'} 2023" for k in range(30)],
        [*LABELS["dates"][:9], "", *LABELS["dates"][10:]],
        [*LABELS["dates"][:29], "45321"],
        [*LABELS["words"][:29], "Total Ridge"],
        [*LABELS["ids"][:29], "S29 b"],
    ],
)
def test_samples_with_unusual_labels_stay(read, labels):
    assert found(read(FRAME.set_axis(labels).to_csv())) == VALUES.tolist()


def test_chance_makes_no_totals(read):
    rng = np.random.default_rng(0)
    for values in [*rng.integers(-2, 3, (20, 30)), *rng.normal(size=(20, 30)).round(2)]:
        assert len(read(pd.Series(values, LABELS["words"], name="x").to_csv())) == 30


def test_many_rows_without_a_time_are_an_error(read):
    frame = FRAME.set_axis([*LABELS["dates"][:18], *LABELS["words"][:12]])
    with pytest.raises(InputError, match="lines 20–31: too many rows"):
        read(frame.to_csv())


@pytest.mark.parametrize(
    ("first", "between", "second"),
    [
        (DATED, "\nEqual weights\ndate,north,south\n", DATED),
        (DATED, "\ndate,north,south\n", DATED),
        (DATED, "date,north,south\n", DATED),
        (DATED, "date,east,west\n", DATED),
        (DATED, "\nJahreswerte\n", "2023,1,2\n2024,3,4\n"),
        (DATED, "\n\nsite,size,age,height\n", "a,1,2,3\nb,3,4,5\n"),
        (BODY, "\nnorth,south\n", BODY),
        (BODY, "Scenario B\nnorth,south\n", BODY),
        (BODY, "east,west\n", BODY),
    ],
    ids=range(9),
)
def test_a_second_table_is_left_out(read, first, between, second):
    table = read("date," * (first is DATED) + "north,south\n" + first + between + second)
    assert found(table) == VALUES.tolist()
    assert "second table" in table.notes[0]


def test_a_second_table_can_be_chosen(read):
    text = f"north,south\n1,2\n3,4\n\nAgain\nnorth,south\n{BODY}"
    assert found(read(text, header_line=6)) == VALUES.tolist()


def test_exports_joined_in_time_are_one_table(read):
    top = "Wind report\n\ndate,north,south\n"
    assert found(read(top + DATED.replace("2024-01-11", top + "2024-01-11"))) == VALUES.tolist()
    text = top + DATED.replace("2024-01-11", "\nProvisional\ndate,north,south\n2024-01-11")
    with pytest.raises(InputError, match=r"second table may start.*--header-line"):
        read(text)
    assert found(read(text, header_line=3)) == VALUES[:10].tolist()


def r_table(sep=" ", quote='"', decimal=".", names=range(1, 31)):
    rows = [
        [f"{quote}{name}{quote}", *map(str, row)] for name, row in zip(names, VALUES, strict=True)
    ]
    lines = [[f"{quote}{name}{quote}" for name in FRAME], *rows]
    return "\n".join(map(sep.join, lines)).replace(".", decimal)


LAYOUTS = {
    "yfinance": "Price,north,south\nTicker,AAA,AAA\nDate,,\n" + DATED,
    "yfinance by ticker": "Ticker,AAA,AAA\nPrice,north,south\nDate,,\n" + DATED,
    "yfinance, two tickers": "Price,Close,Close\nTicker,north,south\nDate,,\n" + DATED,
    "R": r_table(),
    "R, tabs": r_table("\t"),
    "R, commas": r_table(","),
    "R, semicolons": r_table(";", decimal=","),
    "R, decimal commas": r_table(decimal=","),
    "R, unquoted": r_table(quote=""),
    "R, named rows": r_table(names=[f"{word} x" for word in LABELS["words"]]),
    "R, unquoted named rows": r_table(quote="", names=LABELS["words"]),
    "units": "north,south\nmegawatts,knots\n" + BODY,
    "units in brackets": "date,north,south\n,[МВт],[МВт]\n" + DATED,
    "units and heights": "north,south\nC,m/s\n80,80\n" + BODY,
    "two heights": "1,town\nA site,\nnorth,south\ndegrees,m/s\n100,80\n" + BODY,
    "heights and units": "north,south\n80,100\nm/s,m/s\n" + BODY,
    "heights in metres": "north,south\nm/s,m/s\n80 m,100 m\n" + BODY,
    "labelled heights": "date,north,south\nunit,m/s,m/s\nheight,80,100\n" + DATED,
    "logger": '"TOA5","mast","CR1000","123"\n"TIMESTAMP","north","south"\n"TS","m/s","m/s"\n'
    '"","Avg","Avg"\n' + DATED,
    "a title with a comma": "Wind, north\nnorth,south\n" + BODY,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_that_tools_write(read, layout):
    assert found(read(LAYOUTS[layout])) == VALUES.tolist()


def test_columns_of_one_name_are_told_apart_by_their_other_rows(read):
    names = pd.MultiIndex.from_product([["Close", "High"], ["AAA", "BBB"]], names=["Price", "Tick"])
    frame = pd.DataFrame(np.hstack([VALUES, VALUES + 1]), DAYS.rename("Date"), names)
    for content in (frame.to_csv(), saved(frame, "xlsx")):
        table = read(content)
        assert found(table, ["Close AAA", "Close BBB"]) == VALUES.tolist()
        assert list(table.times()) == list(DAYS)
        with pytest.raises(InputError, match="may mean 'Close AAA' or 'High AAA'"):
            table.column("AAA")


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ", ", ";"])
@pytest.mark.parametrize(
    ("header", "footer", "columns"),
    [
        ("errors in MW", "", ["x1", "x2"]),
        ("wind errors", "30 rows, 2 columns", ["x1", "x2"]),
        ("Errors, in MW, 2024", "end", ["x1", "x2"]),
        ("Run 3\nnorth south", "made by me", ["north", "south"]),
        ("north\tsouth", "", ["north", "south"]),
        ("north,south", "", ["north", "south"]),
    ],
)
def test_numpy_savetxt(read, delimiter, header, footer, columns):
    np.savetxt(buffer := io.BytesIO(), VALUES, delimiter=delimiter, header=header, footer=footer)
    assert found(read(buffer.getvalue()), columns) == VALUES.tolist()


@pytest.mark.parametrize(
    ("content", "message", "settings", "column", "values"),
    [
        ("0\n1.5\n2\n", "--header-line", {"header_line": 1}, "0", [1.5, 2]),
        ("0\n1.5\n2\n", "--header-line", {"header_line": 0}, "x1", [0, 1.5, 2]),
        ("3\n9,5\n-1,25\n", "--decimal comma", {"decimal": ","}, "x1", [3, 9.5, -1.25]),
        ("9,5\n-1,25\n", "--sep comma", {"sep": ","}, "x2", [5, 25]),
        ("# errors\n9,5\n-1,25\n", "--sep comma", {"sep": ","}, "x1", [9, -1]),
    ],
)
def test_what_is_ambiguous_is_asked(read, content, message, settings, column, values):
    with pytest.raises(InputError, match=message):
        read(content)
    assert read(content, **settings).numbers([column])[column].tolist() == values


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("code", [-99.99, -999, 9999, 999.9, -32768, 1e20])
def test_codes_stop_the_reading_until_they_are_named(read, kind, code):
    frame = FRAME.set_axis(DAYS).astype("float32" if kind == "parquet" else float)
    frame.iloc[[3, 4, 20], 1] = code
    with pytest.raises(InputError) as error:
        read(content := saved(frame, kind)).numbers(["south"])
    assert f"--missing {code:g}," in str(error.value)
    column = read(content, missing=(f"{code:g}",)).numbers(["south"], gaps=True)["south"]
    assert np.flatnonzero(column.isna()).tolist() == [3, 4, 20]
    assert read(content, missing=("none",)).numbers(["south"]).iloc[3, 0] == pytest.approx(code)


def test_all_codes_are_named_at_once_and_words_can_be_codes(read):
    text = "north,south\n" + BODY + "1,-99.99\n1,-999\n1,brak\n" * 2
    with pytest.raises(InputError, match=r"--missing -999 --missing -99\.99"):
        read(text, missing=("brak",)).numbers(["south"], gaps=True)
    table = read(text, missing=("brak", -999, "-99,99"))
    assert table.numbers(["south"], gaps=True)["south"].dropna().tolist() == VALUES[:, 1].tolist()


@pytest.mark.parametrize(
    "values",
    [
        np.r_[VALUES[:, 0] + 5000, [0] * 9],
        np.minimum(VALUES[:, 0], 99.9),
        np.r_[VALUES[:, 1], [60] * 9],
        np.r_[-450.3, VALUES[:, 1]],
        np.tile([0, 0, 1, 99], 9),
        np.random.default_rng(0).standard_t(2, 5000).round(1),
    ],
    ids=["outages", "at capacity", "often at capacity", "a crash", "levels", "heavy tails"],
)
def test_real_values_may_repeat(read, values):
    table = read(pd.DataFrame({"x": values}).to_csv(index=False))
    assert table.numbers(["x"])["x"].tolist() == values.tolist()


@pytest.mark.parametrize("clock", ["{}", "{}:00"])
def test_a_summary_may_have_a_date_and_no_hour(read, clock):
    rows = [
        f"2024-01-0{1 + k // 24},{clock.format(k % 24)},{a},{b}" for k, (a, b) in enumerate(VALUES)
    ]
    table = read("\n".join(["dag,uur,north,south", *rows[:24], "2024-01-01,Som,9,9", *rows[24:]]))
    assert found(table) == VALUES.tolist()
    assert list(table.times()) == list(pd.date_range("2024-01-01", periods=30, freq="h"))


@pytest.mark.parametrize("comments", ["% ", "#", ""])
@pytest.mark.parametrize("delimiter", [" ", "\t"])
def test_numpy_savetxt_with_other_comment_marks(read, comments, delimiter):
    buffer = io.BytesIO()
    np.savetxt(buffer, VALUES, "%.2f", delimiter, "\n", "north south", "end of file", comments)
    assert found(read(buffer.getvalue())) == VALUES.tolist()


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("block", [FRAME.describe(), FRAME.agg(["max", "min"])], ids=len)
def test_percentiles_and_extremes_are_summaries(read, labels, block):
    frame = pd.concat([FRAME.set_axis(LABELS[labels]), block])
    assert found(read(frame.to_csv())) == VALUES.tolist()


@pytest.mark.parametrize("statistics", [["mean"], ["sum", "mean"], ["mean", "std"]])
def test_statistics_without_any_labels(read, statistics):
    frame = pd.concat([FRAME, FRAME.agg(statistics).round(3)])
    assert found(read(frame.to_csv(index=False))) == VALUES.tolist()


@pytest.mark.parametrize("labels", LABELS)
def test_a_title_after_which_the_labels_start_again(read, labels):
    frame = FRAME.set_axis(LABELS[labels]).rename_axis("key")
    text = frame.to_csv() + "Prices\n" + (9 * frame).to_csv(header=False)
    assert found(read(text)) == VALUES.tolist()


def test_sites_with_blank_rows_between_them_are_one_table(read):
    blocks = [FRAME.set_axis(DAYS).assign(site=site).to_csv(header=False) for site in "AB"]
    assert found(read("date,north,south,site\n" + "\n".join(blocks))) == 2 * VALUES.tolist()


def test_bare_blocks_are_joined_only_under_the_same_comment(read):
    assert found(read(f"# north,south\n{BODY}" * 2)) == 2 * VALUES.tolist()
    text = f"# north,south\n{BODY}# east,west\n1.5,2\n3,4\n"
    with pytest.raises(InputError, match="line 32: a second table may start"):
        read(text)
    for line in (0, 1):
        assert found(read(text, header_line=line)) == VALUES.tolist()
    assert found(read(text, header_line=32), ["east", "west"]) == [[1.5, 2], [3, 4]]


def test_heights_without_units_are_told_from_whole_readings(read):
    assert found(read("north,south\n80,80\n" + BODY)) == VALUES.tolist()
    assert found(read("north,south\n100,20\n" + BODY)) == [[100, 20], *VALUES.tolist()]


def test_numpy_names_above_units_and_three_decimals(read):
    np.savetxt(buffer := io.BytesIO(), VALUES, "%.3f", header="north south\nMW MW")
    assert found(read(buffer.getvalue())) == VALUES.tolist()


@pytest.mark.parametrize("names", ["// north south", "wind north south", "north [MW] south [MW]"])
def test_surplus_words_never_shift_the_columns(read, names):
    text = f"{names}\n{BODY.replace(',', ' ')}"
    with pytest.raises(InputError, match=r"do not fit the \d names.*--header-line"):
        read(text)
    assert found(read(text, header_line=0), ["x1", "x2"]) == VALUES.tolist()


@pytest.mark.parametrize("names", ["time north south", '"time" "north" "south"'])
@pytest.mark.parametrize("label", ["", "{} ", '"{}" '])
@pytest.mark.parametrize("midnight", ["", " 00:00:00"])
def test_date_times_that_r_leaves_unquoted(read, names, label, midnight):
    times = pd.date_range("2024-01-01", periods=30, freq="h")
    rows = [f"{label.format(k + 1)}{times[k]} {a} {b}" for k, (a, b) in enumerate(VALUES)]
    table = read("\n".join([names, *rows]).replace(" 00:00:00", midnight))
    assert found(table) == VALUES.tolist()
    assert list(table.times()) == list(times)


@pytest.mark.parametrize("tail", ["1,-999.25\n" * 2, "1,9.96921e36\n"])
def test_a_code_that_is_rare_but_far_out(read, tail):
    with pytest.raises(InputError, match=r"line 32.*like a code"):
        found(read("north,south\n" + BODY + tail))


def test_two_rows_of_names_in_parquet(read):
    frame = pd.concat({"Close": FRAME}, axis=1)
    assert found(read(frame.to_parquet()), ["Close north", "Close south"]) == VALUES.tolist()
