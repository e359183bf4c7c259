import runpy
from pathlib import Path

import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "paper_figures.py"))


@pytest.mark.parametrize("name", ["interval_experiment", "half_space_experiment"])
def test_gaps_shrink_at_the_rates_of_the_paper(name):
    experiment = EXAMPLE[name]()
    summary = EXAMPLE["simulate"](experiment, [100, 10_000], 100)
    gaps = summary["gap"].unstack()
    shrinkage = gaps[100] / gaps[10_000]
    assert shrinkage[f"{experiment.constants[1]:g}/n"] == pytest.approx(100**0.5, rel=0.2)
    assert shrinkage["recommended (95%)"] == pytest.approx(100**0.5, rel=0.2)
    assert shrinkage["0.1/√n"] == pytest.approx(100**0.25, rel=0.2)
    assert summary.loc["recommended (95%)", "failure"].max() <= 0.1
    assert [len(axes.lines) for axes in EXAMPLE["plot"](name, summary).axes] == [7, 8]
