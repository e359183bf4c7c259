import numpy as np
import pandas as pd
import pytest
from power_cases import wind_tables

from ccopt import InputError
from ccopt.models.conditioning import ErrorModel
from ccopt.models.rts_gmlc import rts_wind
from ccopt.models.wind import align_wind

CAPACITY = {"north": 60, "south": 60}


def test_tables_are_matched_by_time_and_name():
    forecast, actual = wind_tables(48)
    shuffled = actual.iloc[5:].sample(frac=1, random_state=0)[["south", "north"]]
    history = align_wind(forecast, shuffled, CAPACITY)
    assert history.errors.equals((actual - forecast).iloc[5:])
    assert len(history.forecast) == 48


def test_time_zones_are_matched():
    forecast, actual = (table.tz_localize("UTC") for table in wind_tables(48))
    history = align_wind(forecast, actual.tz_convert("Europe/Brussels"), CAPACITY)
    assert history.errors.equals(actual - forecast)
    assert history.forecast_at("2024-01-01T03:00+01:00").equals(forecast.iloc[2])


def test_finer_readings_are_averaged_over_whole_periods():
    forecast = pd.DataFrame({"a": 10.0}, pd.date_range("2024-01-01", periods=3, freq="h"))
    actual = pd.DataFrame({"a": range(11)}, pd.date_range("2024-01-01", periods=11, freq="15min"))
    assert align_wind(forecast, actual, {"a": 20}).errors["a"].tolist() == [-8.5, -4.5]


def test_bad_readings_and_gaps_are_reported():
    forecast, actual = wind_tables(48)
    actual.iloc[3, 0], actual.iloc[7, 1], actual.iloc[20:24, 0] = 900, -0.5, np.nan
    forecast.iloc[0, 1] = np.nan
    history = align_wind(forecast, actual, CAPACITY)
    assert len(history.errors) == 42
    assert history.errors.loc[actual.index[7], "south"] == -forecast.iloc[7, 1]
    notes = " ".join(history.notes)
    assert "900 at 2024-01-01 03:00" in notes
    assert "6, in 3 gaps. The longest runs from 2024-01-01 20:00 to 2024-01-01 23:00" in notes


def test_a_spike_does_not_pass_for_the_capacity():
    forecast, actual = wind_tables(48)
    actual.iloc[3, 0] = 9999
    history = align_wind(forecast, actual)
    assert history.capacity.max() < 60
    assert len(history.errors) == 47


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda table: table.shift(400, freq="D"), "do not overlap"),
        (lambda table: table.shift(20, freq="min"), "do not overlap"),
        (lambda table: table * 1000, "is in MW"),
        (lambda table: table[["north"]], "no column for south"),
        (lambda table: table.tz_localize("UTC"), "time zone"),
        (lambda table: pd.concat([table, table[:1]]), "more than once"),
        (lambda table: table.reset_index(), "needs a time"),
    ],
)
def test_unusable_tables_name_the_cause(spoil, cause):
    forecast, actual = wind_tables(48)
    with pytest.raises(InputError, match=cause):
        align_wind(forecast, spoil(actual), CAPACITY)


def test_rts_keeps_one_copy_of_its_repeated_week():
    wind = rts_wind()
    assert len(wind.errors) == (366 - 7) * 24
    assert wind.errors.loc["2020-03-01":"2020-03-07"].empty
    assert len(wind.before("2020-04-01", 60).errors) == 60 * 24


@pytest.mark.parametrize("level", [15, 30])
def test_samples_take_the_spread_of_the_new_forecast(level):
    model = ErrorModel(align_wind(*wind_tables(4000), CAPACITY))
    assert model.samples(level).std().tolist() == pytest.approx(
        [0.4 * level / 3**0.5] * 2, rel=0.15
    )


def test_samples_are_possible_and_keep_their_order():
    history = align_wind(*wind_tables(), CAPACITY)
    samples = ErrorModel(history).samples({"south": 59, "north": 1})
    assert samples["north"].min() == -1
    assert samples["south"].max() == 1
    assert samples.index.equals(history.errors.index)


def test_an_error_is_unchanged_under_its_own_forecast():
    history = align_wind(*wind_tables(), CAPACITY)
    samples = ErrorModel(history).samples(history.forecast.iloc[9])
    assert samples.iloc[9].tolist() == pytest.approx(history.errors.iloc[9].tolist())
