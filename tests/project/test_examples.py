"""Every example runs as a script, and prints what it promises."""

import importlib
import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples"
PRINTS = {
    "backtest": "ccopt default",
    "classifier": "Worst-case error within radius",
    "commitment": "objective",
    "control": "Nearest to the wall",
    "day": "of the steps fail",
    "dispatch": "objective",
    "mean_cvar": "largest holding",
    "newsvendor": "Mean profit",
    "paper_figures": "Saved figure_2.png",
    "portfolio": "Daily value at risk",
    "pypsa_reserves": "some limit fails on",
    "reserves_cvxpy": "MW of upward",
    "reserves_pyomo": "MW of upward",
    "transportation": "exact: optimal",
}
ARGUMENTS = {"paper_figures": ["--quick", "--figure", "2"]}
QUICK_OPTIONS = {
    "commitment": ("ccopt.pyomo", {"gap": 0.5}),
    "portfolio": ("ccopt.cvxpy", {"method": "cvar"}),
    "pypsa_reserves": ("ccopt.models.pypsa", {"method": "cvar"}),
    "transportation": ("ccopt.cvxpy", {"gap": 0.02}),
}


def override_options(monkeypatch, package, quick):
    module = importlib.import_module(package)
    solve = module.solve
    monkeypatch.setattr(module, "solve", lambda model, **given: solve(model, **given | quick))


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.py")))
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *ARGUMENTS.get(name, [])])
    if name in QUICK_OPTIONS:
        override_options(monkeypatch, *QUICK_OPTIONS[name])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    assert PRINTS[name] in capsys.readouterr().out
