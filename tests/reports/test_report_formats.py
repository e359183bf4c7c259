import base64
import json
import os
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from ccopt import InputError
from ccopt.reports.document import Document, Facts, Figure, Mark, Paragraph, Section, Series, Table
from ccopt.reports.first_page import FirstPage
from ccopt.reports.formats import number, percent

NAME = '_<b>$a^$ & "風" {{7}}</b>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


def everywhere(name):
    series = [Series(name, [name, "b"], [1, np.nan], "bars")]
    blocks = [
        Paragraph(name),
        Facts([(name, name, name)]),
        Table(name, [name, "n"], [[name, np.float64(1234.56)]]),
        Figure(name, name, name, name, series, [Mark(name, "y", 0.5)]),
    ]
    data = {"nan": np.nan, "p": np.inf, "count": np.int64(3), "values": np.array([1.0, -np.inf])}
    return Document(name, [Section(name, blocks)], data, name)


def test_names_stay_text_in_the_page_and_its_plots():
    with matplotlib.rc_context({"text.usetex": True}):
        page = Page(everywhere(NAME).html())
        assert matplotlib.rcParams["text.usetex"]
    assert [tag for tag, _ in page.tags] == [tag for tag, _ in Page(everywhere("a").html()).tags]
    assert page.text.count(NAME) == 13
    [source] = [
        value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")
    ]
    svg = ElementTree.fromstring(
        base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
    )
    assert list(svg.itertext()).count(NAME) == 4  # The category, the axis and the legend's two.


def test_a_notebook_gets_the_same_page_in_a_frame():
    document = everywhere(NAME)
    [(tag, attributes)] = Page(document._repr_html_()).tags
    assert tag == "iframe" and attributes["srcdoc"] == document.html()


def test_text_holds_no_control_characters():
    text = everywhere("a\x1b[2Jb").text()
    assert "\x1b" not in text and re.search(r"a \[2Jb +1,235", text)


def test_json_is_strict():
    found = json.loads(everywhere(NAME).json(), parse_constant=pytest.fail)
    assert [found[key] for key in ("nan", "p", "count", "values")] == [None, "inf", 3, [1, "-inf"]]
    blocks = found["sections"][0]["blocks"]
    assert [block["type"] for block in blocks] == ["paragraph", "facts", "table", "figure"]
    assert blocks[3]["series"][0]["y"] == [1, None]


@pytest.mark.parametrize(
    ("suffix", "start"), [(".html", "<!DOC"), (".txt", "T\n="), (".JSON", "{")]
)
def test_the_suffix_chooses_the_format(tmp_path, suffix, start):
    assert Document("T", []).save(tmp_path / f"r{suffix}").read_text().startswith(start)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "full"), InputError)],
)
def test_an_interrupted_save_keeps_the_old_report(tmp_path, monkeypatch, fault, raised):
    path = Document("old", []).save(tmp_path / "r.txt")

    def fail(_):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        Document("new", []).save(path)
    assert path.read_text().startswith("old") and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_keeps_links_and_permissions(tmp_path):
    path = Document("old", []).save(tmp_path / "r.txt")
    path.chmod(0o600)
    (link := tmp_path / "latest.txt").symlink_to(path)
    Document("new", []).save(link)
    assert path.read_text().startswith("new") and path.stat().st_mode & 0o777 == 0o600


def test_numbers():
    values = (0.00123456, -0.0, 2000, 123456.7, 1e-9, None)
    assert [number(v) for v in values] == ["0.001235", "0", "2,000", "123,457", "1e-09", "–"]
    assert [percent(v) for v in (0.05, 0.99999, 1, 1e-9)] == ["5%", "99.999%", "100%", "<0.0001%"]


@pytest.mark.parametrize(("rows", "kind"), [(96, "scroll"), (500, "scroll long")])
def test_only_a_table_longer_than_a_day_is_cut_to_a_window(rows, kind):
    html = Document("", [Section("", [Table("", ["step"], [[1]] * rows)])]).html()
    assert ("div", {"class": kind, "tabindex": "0"}) in Page(html).tags


def test_backticks_become_code_except_in_the_command():
    page = FirstPage(alerts=["See `a<b`."], doubts=["Try `gap`."], command="run '`x` <= 1'")
    html = Document("", page.sections()).html()
    assert "<samp>a&lt;b</samp>" in html and "<samp>gap</samp>" in html
    assert [text for text in Page(html).text if "`" in text] == [page.command]
