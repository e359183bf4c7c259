import numpy as np
import pandas as pd
import pytest
from power_cases import wind_tables

from ccopt import InputError
from ccopt.models.backtest import RULES, TrackedBand, backtest
from ccopt.models.wind import align_wind

CAPACITY = {"north": 60, "south": 60}
GAUSSIAN = {"Gaussian formula": RULES["Gaussian formula"]}


def test_fixed_reserve_by_hand():
    forecast, actual = wind_tables(30 * 24)
    wind = align_wind(forecast, actual, CAPACITY)
    row = backtest(wind, window_days=10, rules={}, fixed_share=0.05).summary().iloc[0]
    errors = (actual - forecast).sum(axis=1).iloc[240:]
    assert row[["hours", "up", "down", "cost"]].tolist() == pytest.approx([480, 6, 6, 60])
    assert row["failure_rate"] == pytest.approx((errors.abs() > 6 + 1e-6).mean())
    assert row["unserved"] == pytest.approx((-errors - 6).clip(lower=0).mean())


def test_reserves_never_see_the_period_that_they_meet():
    forecast, actual = wind_tables(24 * 24)
    changed = actual.copy()
    changed.iloc[17 * 24 :] /= 2
    first, second = (
        backtest(align_wind(forecast, table, CAPACITY), window_days=10, rules=GAUSSIAN).hours
        for table in (actual, changed)
    )
    assert first[["up", "down"]].equals(second[["up", "down"]])
    assert second["failed"].sum() > first["failed"].sum()


def test_rules_keep_their_order_of_caution():
    scores = pd.Series(np.random.default_rng(0).standard_normal(600))
    bands = {name: rule(scores, 0.1) for name, rule in RULES.items()}
    width = {name: high - low for name, (low, high) in bands.items()}
    ordered = np.sort(scores)
    assert width["Sample chance constraint"] == pytest.approx(
        (ordered[539:] - ordered[:61]).min(), rel=2e-4
    )
    assert width["Gaussian formula"] == pytest.approx(2 * 1.644854 * scores.std())
    assert width["Sample chance constraint"] < width["ccopt default"] < width["Wasserstein CVaR"]
    assert width["ccopt default"] < width["Radius σ/√n"] < width["Scenario approach"]


def test_a_tracked_band_learns_only_from_the_past_and_starts_anew():
    forecast, actual = wind_tables(15 * 24)
    changed = actual.copy()
    changed.iloc[12 * 24 :] /= 3
    rules = {"tracker": TrackedBand()}
    first, second = (
        backtest(align_wind(forecast, table, CAPACITY), risk=0.2, window_days=10, rules=rules)
        .hours.query("rule == 'tracker'")[["up", "down"]]
        .sum(axis=1)
        .to_numpy()
        for table in (actual, changed)
    )
    assert np.array_equal(first[:72], second[:72])
    assert second[72:].mean() > 1.5 * first[72:].mean()


def test_groups_add_up():
    replay = backtest(align_wind(*wind_tables(), CAPACITY), window_days=10, rules=GAUSSIAN)
    for by in "month", "level":
        assert replay.summary(by)["hours"].groupby("rule").sum().tolist() == [760, 760]


def test_a_history_shorter_than_the_window():
    with pytest.raises(InputError, match="Nothing is left to replay"):
        backtest(align_wind(*wind_tables(), CAPACITY))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rules": {"mine": lambda z, risk: (np.nan, 1)}}, "'mine' gave"),
        ({"rules": {"mine": lambda z, risk: (2, -2)}}, "the lowest error to cover"),
        ({"rules": {"mine": lambda z, risk: 2}}, "two numbers"),
        ({"rules": {"mine": TrackedBand}}, "rules needs"),
        ({"rules": [RULES["Gaussian formula"]]}, "rules needs"),
        ({"risk": 5}, "risk is 5"),
        ({"fixed_share": 25}, "fixed_share is 25"),
        ({"reserve_cost": -1}, "reserve_cost is -1"),
        ({"refit_days": 0}, "refit_days is 0"),
        ({"n_jobs": 0}, "n_jobs is 0"),
    ],
)
def test_a_bad_rule_or_option_is_named(options, cause):
    wind = align_wind(*wind_tables(12 * 24), CAPACITY)
    with pytest.raises(InputError, match=cause):
        backtest(wind, **{"window_days": 10, "rules": GAUSSIAN} | options)
