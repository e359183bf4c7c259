"""The manual's code runs, its links resolve, and its reference is complete."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: (path, path.read_text(encoding="utf-8"))
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def anchors(path):
    prose = FENCE.sub("", path.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [name for name in PAGES if "```python" in PAGES[name][1]])
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, text = PAGES[page]
    blocks = [block for block in FENCE.finditer(text) if block[1] == "python"]
    assert len(blocks) == text.count("```python")
    namespace = {"__name__": "__main__"}
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start(2))  # So a traceback shows the right line.
        exec(compile(padding + block[2], str(path), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    path, text = PAGES[page]
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", text))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"][1]
    assert [name for name in PAGES if f"(docs/{name})" not in readme] == ["README.md"]


@pytest.mark.parametrize("package", ["ccopt", "ccopt.cvxpy", "ccopt.pyomo"])
def test_the_reference_has_every_public_name(package):
    module = importlib.import_module(package)
    names = list(module.__all__)
    if "solve" in names:
        names += list(inspect.signature(module.solve).parameters)[1:]
    documented = set(re.findall(r"`(\w+)[`(]", PAGES["reference.md"][1]))
    assert set(names) <= documented


def test_the_models_in_the_reference_exist():
    section = PAGES["reference.md"][1].split("## Models")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*`) \| (`.*`) \|$", section, re.MULTILINE)
    assert rows
    for row in rows:
        modules, names = (re.findall(r"\w+", cell) for cell in row)
        loaded = [importlib.import_module(f"ccopt.models.{module}") for module in modules]
        assert set(names) <= {name for module in loaded for name in vars(module)}
