"""What the power models' reports share, so that their first pages say the same in the same way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

import ccopt
from ccopt.reports.document import Document, Section
from ccopt.reports.first_page import (
    Baseline,
    Failure,
    Input,
    Tested,
    at_size,
    input_files,
    long_gaps,
)
from ccopt.reports.formats import number, shorten
from ccopt.reports.study import first_page, study_report

from .grid import NEGLIGIBLE_MW

BASELINE_SECONDS = 3.0
NAMED = 4  # Units, farms or capacities, on a first page.
LINES_SHOWN = 10
COSTS = ("energy_cost", "reserve_cost", "balancing_cost", "spill_cost", "expected_cost")
DC_FLOW = "The power flow is the DC approximation: no losses, voltages or reactive power."
NO_OUTAGES = "No line or unit fails."
UNSERVED = "Energy that is not served when a limit fails has no price."
CURTAILED = "Curtailed wind is the part of the forecast that is not scheduled."
SPILLED = (
    "Spilled wind is all that is available but not delivered, whether a cap or curtailment holds "
    "it back, as a mean over the errors."
)
CERTAIN = "Wind and load are taken as certain, and no reserve is held."


def power_report(
    result: ccopt.Result,
    title: str,
    subtitle: str | None = None,
    *,
    sections: Sequence[Section] = (),
    data: Mapping[str, Any] | None = None,
    omissions: Sequence[str] = (),
    samples: Mapping[str, Any] | None = None,
    times: pd.Index | None = None,
    message: str | None = None,
    evidence: bool = True,
    calibrate: bool = True,
    nested: bool = False,
    path: str | PathLike[str] | None = None,
    inputs: Any = (),
    leaves_out: Sequence[str] = (),
    **parts: Any,
) -> Document:
    """The first page, the model's own `sections` and `data`, and the evidence on the radii.

    Args:
        omissions: What the model leaves out. The user's `leaves_out` come before them.
        samples: By name, the errors as the user gave them. They are hashed in place of the
            problem's own, which may be capped.
        times: Of all the wind that was used, fitted or held out, for its gaps.
        message: Why there is no decision, if the model knows better than the solve.
        evidence: False leaves it out, and so re-solves nothing.
        calibrate: False gives only the evidence that the solve has, and re-solves nothing either.
        nested: Whether one row of each constraint fails whenever any does. Rows that hold one by
            one then hold together, and are reported so.
        path, inputs, leaves_out: The user's, as in `Result.report`.
        parts: Fields of `FirstPage`, such as `decision`, `objective`, `unit`, `baseline`,
            `failures` and `command`; or a function of the general page that gives the field.
    """
    files, evidence = input_files(inputs), evidence and bool(result.constraints)
    study = result.study(calibrate=calibrate and evidence and result.objective is not None)
    if nested:
        joint = (replace(each, joint=True, by_row={}) for each in study.constraints)
        study = replace(study, constraints=tuple(joint))
    if times is not None:
        parts["gaps"] = long_gaps(times, "wind")
    if result.objective is None:
        parts["alerts"] = [f"There is no schedule to sign. {message or result.message}"]
    derived = {name: parts.pop(name) for name in list(parts) if callable(parts[name])}
    page = first_page(study, inputs=files, leaves_out=leaves_out, omissions=omissions, **parts)
    if samples is not None:
        hashes = [Input.of_samples(own, name) for name, own in samples.items() if own is not None]
        page = replace(page, inputs=[*files, *hashes])
    page = replace(page, **{name: make(page) for name, make in derived.items()})
    document = study_report(
        study, page, title=title, subtitle=subtitle, sections=sections, data=data, evidence=evidence
    )
    if path is not None:
        document.save(path)
    return document


def replayed(excess: pd.DataFrame, n: float) -> ccopt.Validation:
    """How often and by how much limits fail, from the MW beyond each kind: samples by kinds.

    An excess is 0 wherever a sample passes, which hides the autocorrelation when failures are few.
    So the caller gives `n`, the independent samples that these are worth.
    """
    values = excess.to_numpy(float)
    kinds = values.shape[1]
    event = ccopt.LinearEvent(np.eye(kinds), np.zeros(kinds), names=[*map(str, excess.columns)])
    material = np.where(values > NEGLIGIBLE_MW, values, 0.0)
    return at_size(ccopt.validate(event, material, independent=True), n)


def failure(
    name: str,
    allowed: float | None,
    excess: pd.DataFrame,
    wind: Any,
    *,
    held_out: bool,
    among: int = 1,
) -> Failure:
    """`name` is the subject of a sentence, and `excess` is as in `replayed`, in time order.

    `wind` is each sample's total, or its total error. Its extremes show the autocorrelation even
    where nothing fails. The samples count for the least that they, or the failures, suggest.
    """
    wind, worst = np.asarray(wind, float), excess.to_numpy(float).max(axis=1)
    # Higher is worse: the calmest, the windiest, and the failures followed by the calmest.
    passing = wind.min() - wind - 1
    scores = (passing, wind - wind.max() - 1, np.where(worst > NEGLIGIBLE_MW, worst, passing))
    event = ccopt.LinearEvent([[1.0]], [0.0])
    n = min(ccopt.validate(event, score).n for score in scores)
    found = replayed(excess, n)
    return Failure.of(name, allowed, found, held_out=held_out, unit="MW", among=among)


def calibrated(own: Failure, general: Failure, name: str | None = None) -> Failure:
    """`own` with the rate that calibration tested, which tells more than the samples of the fit.

    `general` is from the general page. `name` replaces one that only holds in-sample.
    """
    if own.tested_on is not Tested.IN_SAMPLE or general.tested_on is Tested.IN_SAMPLE:
        return own
    fields = ("rate", "tested_on", "count", "upper", "confidence")
    return replace(own, name=name or own.name, **{key: getattr(general, key) for key in fields})


def baseline(definition: str, result: ccopt.Result, seconds: float | None = None) -> Baseline:
    """From the solve of the deterministic model, and its time limit."""
    return Baseline.ended(definition, result.status, result.objective, result.bound, seconds)


def shares(amounts: pd.Series, kind: str = "unit", unit: str = "MW") -> str:
    """The total, and who has most of it."""
    used = amounts[amounts.abs() >= 0.005]
    if used.empty:
        return "None."
    most = (f"{shorten(str(name), 40)} ({mw(own)})" for name, own in used.nlargest(NAMED).items())
    among = f"{len(used):,} {kind}s, most at" if len(used) > NAMED else kind + "s" * (len(used) > 1)
    return f"{mw(amounts.sum())} {unit}, at {among} {', '.join(most)}."


def extent(amounts: Any, unit: str = "MW") -> str:
    """The range over the periods."""
    return f"{between(amounts)} {unit}."


def between(amounts: Any) -> str:
    """The least and the most, or one number if they read the same."""
    return " to ".join(dict.fromkeys(map(mw, (np.min(amounts), np.max(amounts)))))


def mw(power: float) -> str:
    return number(round(power, 2))


def records(schedule: Any, names: Iterable[str]) -> dict[str, Any]:
    """These tables of a schedule, whole, for a report's JSON."""
    return {name: getattr(schedule, name).reset_index().to_dict("records") for name in names}
