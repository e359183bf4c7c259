import numpy as np
import pandas as pd
import pytest
from power_cases import wind_tables

from ccopt import InputError
from ccopt.models.conditioning import ErrorModel
from ccopt.models.rts_gmlc import rts_wind
from ccopt.models.wind import align_wind
from ccopt.models.wind_files import read_wind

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
        (lambda table: table / 60, "capacity factor.*Multiply"),
        (lambda table: wind_tables(48)[0], "is zero.*forecast_column"),
        (lambda table: table.assign(south=table["south"][30:]), "Only 18 of 48.*south"),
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


@pytest.mark.parametrize("start", ["2023-03-20", "2023-10-23"])
@pytest.mark.parametrize(("coarse", "fine"), [("3h", "h"), ("6h", "15min"), ("D", "h")])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC"])
def test_long_periods_follow_the_clock(start, coarse, fine, zone):
    local = pd.date_range(start, periods=15, freq="D")
    times = pd.date_range(local[0], local[-1], freq=fine, tz="Europe/Berlin", inclusive="left")
    readings = pd.DataFrame({"a": np.random.default_rng(0).uniform(0, 50, len(times))}, times)
    means = readings.groupby(times.tz_localize(None).floor(coarse)).mean()
    level = pd.DataFrame({"a": 20.0}, means.index.tz_localize("Europe/Berlin").tz_convert(zone))
    for sign, tables in ((1, (level, readings)), (-1, (readings, level))):
        errors = align_wind(*tables, {"a": 50}).errors["a"]
        assert list(errors.index) == list(level.index)
        assert errors.tolist() == pytest.approx((sign * (means["a"] - 20)).tolist())


def test_a_finer_forecast_runs_on_past_the_actuals():
    forecast = pd.DataFrame({"a": range(16)}, pd.date_range("2024-01-01", periods=16, freq="15min"))
    history = align_wind(forecast, forecast[:8:4] + 3, {"a": 20})
    assert history.forecast["a"].tolist() == [1.5, 5.5, 9.5, 13.5]
    assert "forecast beyond the other table's times: 8" in " ".join(history.notes)


def test_times_a_little_off_the_hour_are_matched():
    forecast, actual = wind_tables(48)
    drifted = actual.set_axis(actual.index + pd.to_timedelta([3, -3, 0] * 16, unit="ms"))
    errors = align_wind(forecast, drifted, CAPACITY).errors
    assert errors.to_numpy().tolist() == (actual - forecast).to_numpy().tolist()


def test_seasons_that_both_tables_skip_are_no_loss():
    forecast, actual = (table.iloc[np.r_[:48, 900:948]] for table in wind_tables())
    assert len(align_wind(forecast, actual, CAPACITY).errors) == 96


def test_shares_of_capacity_are_not_taken_for_megawatts():
    shares = [table / table.max() for table in wind_tables()]
    with pytest.raises(InputError, match="within 0 to 1, like a capacity factor"):
        align_wind(*shares)
    with pytest.raises(InputError, match="within 0 to 100, like a capacity factor"):
        align_wind(*(100 * table for table in shares), {"north": 400, "south": 90})
    assert len(align_wind(*shares, {"north": 1, "south": 1.5}).errors) == 1000


@pytest.fixture
def one_file(tmp_path):
    """Read a table that holds forecasts and actuals, under a farms table."""

    def one_file(table, farms):
        table.to_csv(tmp_path / "both.csv")
        (tmp_path / "farms.csv").write_text(farms)
        return read_wind(tmp_path / "both.csv", tmp_path / "both.csv", tmp_path / "farms.csv")

    return one_file


FARMS = """farm,bus,capacity,forecast_column,actual_column
W1,1,1200,north day-ahead,north
W2,2,1200,south day-ahead,south
Total Ridge,3,2400,Total Ridge day-ahead,
Summe,,4800,,
"""


def side_by_side():
    forecast, actual = (t.assign(**{"Total Ridge": t.sum(axis=1)}) for t in wind_tables(48))
    return forecast.add_suffix(" day-ahead").join(actual), (actual - forecast).to_numpy()


@pytest.mark.parametrize("total", ["Summe,,", "Suma,6,"])
def test_forecast_and_actual_may_be_columns_of_one_file(one_file, total):
    table, errors = side_by_side()
    buses, history = one_file(table, FARMS.replace("Summe,,", total))
    assert buses.to_dict() == {"W1": 1, "W2": 2, "Total Ridge": 3}
    np.testing.assert_allclose(history.errors, errors)
    with pytest.raises(InputError, match="forecast_column and actual_column"):
        one_file(table, "farm,bus\nnorth,1\n")


def test_a_code_is_never_taken_for_output(one_file):
    table, errors = side_by_side()
    table.iloc[[3, 9], 3] = -999
    np.testing.assert_allclose(one_file(table, FARMS)[1].errors, np.delete(errors, [3, 9], axis=0))
    with pytest.raises(InputError, match=r"line 5, column 'north'.*--missing 999"):
        one_file(table.abs(), FARMS)
    with pytest.raises(InputError, match=r"--missing -9\.99"):
        one_file(table.replace(-999, -9.99), FARMS)
    at_capacity = "farm,bus,capacity,forecast_column\nnorth,1,999,north day-ahead\n"
    assert len(one_file(table.abs(), at_capacity)[1].errors) == 48


def test_units_in_the_headings_are_converted(one_file):
    times = pd.date_range("2024-01-01", periods=4, freq="15min")
    table = pd.DataFrame({"f [kW]": [8e3, 9e3, 7e3, 6e3], "a [MWh]": [2.5, 2, 2, 1]}, times)
    _, history = one_file(table, "farm,bus,forecast column,actual column\nw,1,f [kW],a [MWh]\n")
    assert history.errors["w"].tolist() == [2, -1, 1, -2]


def test_a_column_answers_to_its_name_without_the_unit(one_file):
    forecast, actual = (table["north"] for table in wind_tables(48))
    table = pd.DataFrame({"Prognose [MW]": forecast, "Ist (kW)": 1000 * actual})
    farms = "farm,bus,Capacity [kW],forecast_column,actual_column\nn,2,60000,prognose,ist\n"
    history = one_file(table, farms)[1]
    assert history.capacity["n"] == 60
    np.testing.assert_allclose(history.errors["n"], actual - forecast, atol=1e-9)


def test_one_table_in_percentages_is_refused():
    forecast, actual = (4 * table for table in wind_tables(200))
    capacity = {"north": 240, "south": 240}
    with pytest.raises(InputError, match=r"actual of north, south matches .* percentage"):
        align_wind(forecast, actual / 2.4, capacity)
    assert len(align_wind(forecast, actual / 2.4).errors) == 200
    assert len(align_wind(forecast, 0.7 * actual, capacity).errors) == 200


@pytest.mark.parametrize("spread", [0, 3, 25])
def test_a_biased_forecast_in_mw_is_not_taken_for_percentages(spread):
    times, rng = pd.date_range("2024-01-01", periods=200, freq="h"), np.random.default_rng(0)
    forecast = pd.DataFrame({"a": rng.normal(60, spread, 200).clip(0)}, times)
    actual = 35 / 60 * forecast * rng.uniform(0.95, 1.05, (200, 1))
    history = align_wind(forecast, actual, {"a": 150})
    assert history.errors.equals(actual - forecast)
    assert "Took the actual of a as MW" in history.notes[-1]


def test_percentages_that_top_out_at_100_are_refused_for_a_farm_of_any_size():
    forecast = (5 * wind_tables(200)[0]).clip(upper=149)
    with pytest.raises(InputError, match="only as a percentage"):
        align_wind(forecast, forecast / 1.5, {"north": 150, "south": 150})


def test_a_short_day_that_the_tables_number_differently_needs_the_zone():
    hours = pd.date_range("2024-03-09", periods=72, freq="h")
    skipping, counting = hours.delete(26), hours.delete(47)
    forecast, actual = wind_tables(71)
    with pytest.raises(InputError, match=r"forward on 2024-03-10.*--timezone"):
        align_wind(forecast.set_axis(skipping), actual.set_axis(counting), CAPACITY)
    history = align_wind(forecast.set_axis(counting), actual.set_axis(counting), CAPACITY)
    np.testing.assert_array_equal(history.errors, actual - forecast)


@pytest.mark.parametrize("level", [15, 50, 85])
def test_errors_that_grow_with_the_forecast_keep_their_size_at_the_ends_of_its_range(level):
    rng, times = np.random.default_rng(0), pd.date_range("2024", periods=120 * 24, freq="h")
    forecast = pd.DataFrame({"a": rng.uniform(10, 90, len(times))}, times)
    actual = forecast * rng.uniform(0.3, 1.5, forecast.shape)
    samples = ErrorModel(align_wind(forecast, actual, {"a": 150})).samples({"a": level})["a"]
    assert samples.std() == pytest.approx(1.2 * level / 12**0.5, rel=0.07)
    assert samples.mean() == pytest.approx(-0.1 * level, abs=0.03 * level)
