"""The same three samples, in the shapes that files have."""

import io

import numpy as np
import pandas as pd
import pytest

from ccopt import InputError
from ccopt.tables import options

EXPECTED = [[1.5, -2.25], [1200.0, 0.5], [3.0, 4.0]]
PLAIN = "north,süd\n1.5,-2.25\n1200,0.5\n3,4\n"
GERMAN = "north;süd\n1,5;-2,25\n1.200,0;0,5\n3;4\n"
FRAME = pd.DataFrame(EXPECTED, columns=["north", "süd"])

SPELLINGS = {
    "plain": PLAIN,
    "decimal commas": GERMAN,
    "tabs": PLAIN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "aligned": "  north    süd\n    1.5  -2.25\n   1200    0.5\n      3      4\n",
    "numpy": "# north süd\n1.5e+00 -2.25e+00\n1.2e+03 5e-01\n3e+00 4e+00\n",
    "windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": PLAIN.replace("\n", "\r"),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "separator hint": "sep=;\n" + GERMAN,
    "titles": 'Wind errors, in MW\n"Exported 2024-01-05; by us"\n\nYear,2024\n\n' + PLAIN,
    "titles over semicolons": "Wind errors, in MW, north, south\n\n" + GERMAN,
    "dated titles": "Wind, north\n2024-01-05\n" + GERMAN,
    "titles over names": "Wind, all\nid;north;süd\na;1,5;-2,25\nb;1200;0,5\nc;3,0;4\n",
    "titles over an index": "Wind,north,all\n\n" + FRAME.to_csv(),
    "padded titles": "Wind errors,,\n,,\n" + PLAIN.replace("\n", ",\n"),
    "units": PLAIN.replace("süd\n", "süd\nMW,kW\n"),
    "blank rows": PLAIN.replace("\n1200", "\n\n,\n1200") + "\n\n",
    "comments": "# made by hand\n" + PLAIN.replace("\n1200", "\n# checked, twice\n1200"),
    "footnotes": PLAIN + "\nSource: the operator\n",
    "joined files": PLAIN.replace("\n3,4", "\nnorth,süd\n3,4"),
    "totals": "id,north,süd\na,1.5,-2.25\nb,1200,0.5\nc,3,4\nTotal,1204.5,2.25\n",
    "pandas index": FRAME.to_csv(),
    "quoted": '"north", "süd"\n"1.5", "-2.25"\n"1,200", "0.5"\n"3", "4"\n',
    "quoted decimal commas": 'north,süd\n"1,5","-2,25"\n1200,"0,5"\n3,4\n',
    "typeset": "north;süd\n+1,5;−2,25\n1\u00a0200;,5\n3;4\n",
    "money": 'north,süd\n$1.50,($2.25)\n"$1,200.00",$0.50\n$3.00,$4.00\n',
    "names on two lines": PLAIN.replace("north", '"North\n"'),
    "dirty other column": 'x,north,süd\nn/a,1.5,-2.25\n"a,\nb",1200,0.5\n#REF!,3,4\n',
    "semicolons in a remark": "north,süd,x\n1.5,-2.25,a;b\n1200,0.5,c;d\n3,4,e;f\n",
    "commas in the names": "north;süd;x, in MW\n1,5;-2,25;1,1\n1200;0,5;2,1\n3;4;3,1\n",
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_every_spelling_gives_the_same_numbers(read, kind):
    assert read(SPELLINGS[kind]).numbers(["NORTH", "Süd"]).to_numpy().tolist() == EXPECTED


def test_every_skipped_line_is_noted(read):
    table = read("Title\nid,a\n,MW\nx,1\n\ny,2\nz,3\nTotal,6\nSource: us\n")
    assert table.numbers(["a"])["a"].to_dict() == {4: 1, 6: 2, 7: 3}
    assert sorted(note.split("line ")[1][0] for note in table.notes) == list("13589")


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("Some errors\nx\n1.5\n2\n", [1.5, 2]),
        ("x\n1 200\n2 300\n", [1200, 2300]),
        ("x\n5%\n12.5 %\n", [0.05, 0.125]),
        ("x;y\n1.234;0,5\n2.345;1\n", [1234, 2345]),
        ("x;y\n1.234;0.5\n2.345;1\n", [1.234, 2.345]),
        ('x,y\n1.234,"0,5"\n2.345,1\n', [1234, 2345]),
        ("x,y\n1.234,1\n2.345,1\n", [1.234, 2.345]),
    ],
)
def test_marks_are_settled_by_the_rest_of_the_file(read, content, values):
    assert read(content).numbers(["x"])["x"].tolist() == values


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_an_ambiguous_mark_needs_the_flag(read, decimal, value):
    content = "x;y\n7;1\n1.234;2\n"
    with pytest.raises(InputError, match=r"line 3, column 'x'.*1\.234 or 1234.*--decimal"):
        read(content).numbers(["x"])
    assert read(content, decimal=decimal).numbers(["x"])["x"].tolist() == [7, value]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n,3\n4,5\n", "line 3, column 'x': the value is missing"),
        ("x,y\nn/e,2\n1,3\n4,5\n", "line 2, column 'x': the value is missing"),
        ("x,y\nN/A,N/A\n1,3\n4,5\n", "line 2, column 'x': the value is missing"),
        ("x,y\n-,-\n1,3\n4,5\n", "line 2, column 'x': the value is missing"),
        ("x,y\n1,2\n3,4\nno data,\n5,6\n", "line 4, column 'x': 'no data'"),
        ("x,y\n1,2\n3,4\nN/A,\n", "line 4, column 'x'"),
        ("x,y\nabc,2\n1,3\n4,5\n", "line 2, column 'x': 'abc'"),
        ("x\n#DIV/0!\n1\n2\n", "line 2, column 'x': '#DIV/0!'"),
        ('x\n1\n""\n2\n', "line 3, column 'x': the value is missing"),
        ("x,y\n1,2\ninf,3\n", "line 3, column 'x': 'inf' is not a finite number"),
        ("x;y\n1,5;2\n2,5;3\n3.5;4\n", "line 4, column 'x'.*decimal mark"),
        ("x,y\n5%,1\n6,1\n7%,1\n", "line 3, column 'x'.*no % sign"),
        ("x,y\n1,2\n1,5,2\n3,4\n", "line 3: the cells do not fit the 2 names"),
        ('x,y\n1,"a\n2,b\n3,c\n', "line 2: a cell runs on"),
        ('y,x\n"a\nb",1\nc,?\nd,3\n', "line 4, column 'x'"),
        ("x,x\n1,2\n", "both named 'x'"),
        ("xx,y\n1,2\n", "no column 'x'. Did you mean 'xx'"),
        ("x,y\n", "no rows of data"),
        ("", "is empty"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "not a CSV, Excel or Parquet file"),
        (b"PK\x03\x04broken", "not a workbook"),
        (b"PAR1\x15broken", "damaged Parquet"),
    ],
)
def test_faults_are_located(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content).numbers(["x"])


def test_gaps_are_kept_on_request_but_words_are_not(read):
    table = read("x,y\n1,2\nN/A,oops\n,4\n5,6\n")
    np.testing.assert_array_equal(table.numbers(["x"], gaps=True)["x"], [1, np.nan, np.nan, 5])
    with pytest.raises(InputError, match="line 3, column 'y'"):
        table.numbers(["y"], gaps=True)


def test_names_that_differ_by_case_must_be_written_exactly(read):
    table = read("Load,LOAD\n1,2\n")
    assert table.numbers(["LOAD"]).to_numpy().item() == 2
    with pytest.raises(InputError, match="may mean 'Load' or 'LOAD'"):
        table.column("load")


@pytest.mark.parametrize(
    ("content", "settings", "columns", "count"),
    [
        ("1.5,2\n3,4\n", {}, ("x1", "x2"), 2),
        ("1.5 2\n3 4\n", {}, ("x1", "x2"), 2),
        ("0,1\n1.5,2\n3,4\n", {}, ("0", "1"), 2),
        ("101,102\n3,4\n", {"header_line": 1}, ("101", "102"), 1),
        ("time,101\n2024-01-01,4\n2024-01-02,5\n", {}, ("time", "101"), 2),
        ("name,bus\nw1,3\n", {}, ("name", "bus"), 1),
        ("Farms\nYear,2024\n\nname,bus\nw1,3\nw2,5\n", {}, ("name", "bus"), 2),
        ("name;bus\nWest Hill;3\nEast Hill;5\n", {}, ("name", "bus"), 2),
        ("name;bus;mw\nWest;3;1,5\nEast;5;2,5\n", {}, ("name", "bus", "mw"), 2),
        ("風\n1\n2\n", {}, ("風",), 2),
        ("Air\nPM2.5 level\n1\n2\n", {}, ("PM2.5 level",), 2),
        ("MW\n1\n2\n", {}, ("MW",), 2),
        ("Wind\nMW\n1\n2\n", {"header_line": 2}, ("MW",), 2),
    ],
)
def test_column_names(read, content, settings, columns, count):
    table = read(content, **settings)
    assert (table.columns, len(table)) == (columns, count)


@pytest.mark.parametrize("flaw", ["", "\n", "7\n", '7,"a\nb"\n'])
def test_long_files_keep_their_values_and_line_numbers(read, flaw):
    values = np.random.default_rng(0).normal(size=2000)
    rows = [f"{value},a\n" for value in values]
    table = read("x,y\n" + "".join(rows[:1500]) + flaw + "".join(rows[1500:]))
    column = table.numbers(["x"])["x"]
    np.testing.assert_array_equal(column[column != 7], values)
    assert column.index[-1] == 2001 + flaw.count("\n")


def workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO()) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def test_workbooks_keep_numbers_exact_and_rows_numbered(read):
    frame = pd.DataFrame({"x": [1.234, "2,5", 3.456], "y": [1, None, 3]})
    table = read(workbook(about=pd.DataFrame({"note": ["hello"]}), data=frame))
    assert table.numbers(["x"])["x"].to_dict() == {4: 1.234, 5: 2.5, 6: 3.456}
    with pytest.raises(InputError, match="line 5, column 'y'"):
        table.numbers(["y"])


def test_two_sheets_of_numbers_need_the_flag(read):
    content = workbook(first=FRAME, second=2 * FRAME)
    with pytest.raises(InputError, match=r"'first', 'second'.*--sheet"):
        read(content)
    assert read(content, sheet="Second").numbers(["north"])["north"].tolist() == [3, 2400, 6]


def test_parquet(read):
    table = read(FRAME.assign(gap=[1, None, 2], odd=[[1], [2], []]).to_parquet())
    assert table.numbers(["north", "süd"]).to_numpy().tolist() == EXPECTED
    with pytest.raises(InputError, match="row 2, column 'gap'"):
        table.numbers(["gap"])


def test_damaged_text_in_parquet_is_refused(read):
    content = pd.DataFrame({"site": ["here"]}).to_parquet(compression=None)
    with pytest.raises(InputError, match="damaged Parquet"):
        read(content.replace(b"here", b"h\xffre"))


def test_other_encodings_are_named_by_the_flag(read):
    assert read("ветер\n1\n".encode("cp1251"), encoding="cp1251").columns == ("ветер",)


def test_size_limits(read, monkeypatch):
    with pytest.raises(InputError, match="20,000 columns"):
        read("a," * 20_001 + "\n" + "1," * 20_001)
    monkeypatch.setattr(options, "MAX_CELLS", 5)
    for content in (PLAIN, workbook(data=FRAME), FRAME.to_parquet()):
        with pytest.raises(InputError, match="5 cells"):
            read(content)
    monkeypatch.setattr(options, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read(PLAIN)
