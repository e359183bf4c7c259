"""Imports point one way, and heavy libraries load only where they are used."""

import ast
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = [
    *("data", "tables", "geometry", "postsolve", "reports", "program", "solvers", "formulations"),
    *("methods", "calibration", "results", "frontend", "cvxpy", "pyomo", "models", "cli"),
]
HEAVY = {"cvxpy", "pyomo", "pandas", "matplotlib", "scipy.stats"}


@cache
def imports(layer):
    """Each (module, name) that a layer imports, in functions too. `import module` has no name."""
    folder = ROOT / "models" if layer == "models" else ROOT / "ccopt" / layer
    found = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found |= {(alias.name, None) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                package = ["ccopt", layer][: 3 - node.level] if node.level else []
                module = ".".join(filter(None, [*package, node.module]))
                found |= {(module, alias.name) for alias in node.names}
    assert found
    return found


def own_imports(layer):
    return {(module, name) for module, name in imports(layer) if module.split(".")[0] == "ccopt"}


def modules_after(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules))\n{code}"
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return set(run.stdout.splitlines()[-1].split())


def test_every_package_is_a_layer_and_is_installed():
    assert {path.parent.name for path in ROOT.glob("ccopt/*/*.py")} | {"models"} == set(LAYERS)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    installed = set(settings["tool"]["setuptools"]["packages"])
    assert installed == {"ccopt", "ccopt.models"} | {
        ".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("ccopt/*/**/*.py")
    }


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    allowed = {f"ccopt.{below}" for below in LAYERS[: LAYERS.index(layer) + 1]}
    if layer == "pyomo":
        allowed.remove("ccopt.cvxpy")
    if LAYERS.index(layer) > LAYERS.index("results"):
        allowed.add("ccopt")  # The top package exports names from results and below.
    assert {".".join(module.split(".")[:2]) for module, _ in own_imports(layer)} <= allowed


def test_models_use_only_names_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for module, name in own_imports("models"):
        if not module.startswith("ccopt.models"):
            assert f"`{module}`" in reference
            assert name is None or f"`{name}`" in reference or f"`{name}(" in reference


@pytest.mark.parametrize("library", ["cvxpy", "pyomo"])
def test_a_modelling_library_stays_in_its_front_end(library):
    users = {layer for layer in LAYERS for m, _ in imports(layer) if m.split(".")[0] == library}
    assert users == {library, "models"}


def test_post_solve_runs_on_numpy_and_scipy_alone():
    others = ["cvxpy", "pyomo", "pandas", "matplotlib", "highspy", "clarabel", "joblib", "jinja2"]
    code = f"""
sys.modules.update(dict.fromkeys({others}))  # Importing one of these now fails.
import numpy as np, ccopt
event, ball = ccopt.LinearEvent([1], 1), ccopt.Wasserstein(0.01)
samples = np.random.default_rng(0).normal(size=200)
ccopt.worst_case(event, samples, ball).distribution
ccopt.expand(event, samples, ball)
print(ccopt.validate(event, samples), ccopt.recommend_radius(event, samples))
"""
    assert "ccopt.postsolve.advice" in modules_after(code)


@pytest.mark.parametrize("code", ["import ccopt", "from ccopt.cli import main; main(['--help'])"])
def test_starting_loads_nothing_heavy(code):
    loaded = modules_after(code)
    assert "ccopt" in loaded
    assert not loaded & HEAVY
