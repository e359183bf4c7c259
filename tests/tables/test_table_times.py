import io

import pandas as pd
import pytest

from ccopt import InputError

NAIVE = pd.DatetimeIndex(["2024-01-13 23:00", "2024-01-14 00:00"])


def lines(header, *rows, sep=";"):
    return "\n".join([f"{header}{sep}x", *(f"{row}{sep}{k}" for k, row in enumerate(rows))])


@pytest.mark.parametrize(
    "rows",
    [
        ("time", "2024-01-13T23:00:00", "2024-01-14"),
        ("time", "13.01.24 23:00", "13.01.24 24:00"),
        ("time", "13/01/2024 23:00", "14/01/2024 0:00"),
        ("time", "1/13/2024 11:00 PM", "1/14/2024 12:00 AM"),
        ("time", "13-Jan-24 23:00", "14 January 2024 00:00"),
        ("time", "20240113 2300", "20240114 0000"),
        ("time", "202401132300", "202401140000"),
        ("time", "45304.958333333", "45305"),
        ("MTU", "13.01.2024 23:00 - 14.01.2024 00:00", "14.01.2024 00:00 - 14.01.2024 01:00"),
        ("Datum;Von;bis", "13.01.24;23:00;00:00", "14.01.24;00:00;01:00"),
        ("Date;Time", "2024-01-13;23:00-00:00", "2024-01-14;00:00-01:00"),
        ("Date;Hour", "2024-01-13;23", "2024-01-14;0"),
        ("Date;Hour ending", "2024-01-13;24", "2024-01-14;1"),
        ("Date;Hour ending", "2024-01-13;24:00", "2024-01-14;01:00"),
        ("Year;Month;Day;Period", "2024;1;13;277", "2024;1;14;1", "2024;1;14;288"),
        ("Year;Month;Day;Hour;Minute", "2024;1;13;23;0", "2024;1;14;0;0"),
    ],
)
def test_spellings_of_the_same_times(read, rows):
    series = read(lines(*rows)).series(["x"])
    assert list(series.index[:2]) == list(NAIVE)
    assert series["x"].tolist()[:2] == [0, 1]


@pytest.mark.parametrize(
    "rows",
    [
        ("time", "2024-01-13T23:00:00Z", "2024-01-14T01:00:00+01:00"),
        ("time", "2024-01-13 18:00 EST", "2024-01-13T19:00-05:00"),
        ("Time (UTC)", "13.01.2024 23:00", "14.01.2024 00:00"),
        ("Time (UTC+1)", "14.01.2024 00:00", "14.01.2024 01:00"),
        ("MTU (CET/CEST)", "14.01.2024 00:00", "14.01.2024 01:00"),
        ("timestamp", "1705186800", "1705190400"),
    ],
)
def test_a_zone_in_the_file_outranks_the_flag(read, rows):
    times = read(lines(*rows), timezone="Asia/Tokyo").times()
    assert list(times) == list(NAIVE.tz_localize("UTC"))


@pytest.mark.parametrize(("order", "month"), [("dmy", 2), ("mdy", 1)])
def test_day_and_month_are_never_guessed(read, order, month):
    content = lines("date", "01/01/2024", "01/02/2024")
    with pytest.raises(InputError, match=r"line 3, column 'date'.*--date-order"):
        read(content).times()
    assert read(content, date_order=order).times()[1].month == month


@pytest.mark.parametrize("step", [1, -1])
def test_the_repeated_hour_of_autumn(read, step):
    rows = [f"29.10.2023 0{hour}:00;{k}" for k, hour in enumerate((1, 2, 2, 3))][::step]
    content = "\n".join(["time;x", *rows])
    with pytest.raises(InputError, match=r"line 3.*--timezone.*line 4"):
        read(content).series(["x"])
    series = read(content, timezone="Europe/Berlin").series(["x"])
    assert list(series.index) == list(pd.date_range("2023-10-28 23:00Z", periods=4, freq="h"))
    assert series["x"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (("time", "2024-03-31 01:00", "2024-03-31 02:00"), "line 3.*does not exist"),
        (("time", "2024-02-28", "2024-02-30"), "line 3.*not a valid date"),
        (("time", "2024-02-28 10:00", "2024-02-28 25:00"), "line 3.*no valid time of day"),
        (("time", "2024-02-27", "2024-02-28", "2024-02-2x"), "line 4.*'2024-02-2x'"),
        (("time", "2024-02-28 10:00Z", "2024-02-28 11:00"), "line 3.*no known time zone"),
        (("site", "a", "b"), "no column of dates.*--time-column"),
    ],
)
def test_bad_times_are_located(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(lines(*rows), timezone="Europe/Berlin").times()


def test_the_time_column_can_be_named(read):
    content = lines("issued;valid", "2024-01-01;2024-01-13 23:00", "2024-01-01;2024-01-14 00:00")
    assert list(read(content, time_column=("VALID",)).times()) == list(NAIVE)


def test_typed_times(read):
    frame = pd.DataFrame({"day": NAIVE.date, "at": NAIVE.time, "x": [1, 2]})
    frame.to_excel(buffer := io.BytesIO(), index=False)
    assert list(read(buffer.getvalue()).times()) == list(NAIVE)
    aware = NAIVE.tz_localize("America/New_York")
    assert list(read(frame[["x"]].set_axis(aware).to_parquet()).times()) == list(aware)


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "day numbers"])
def test_times_that_drift_are_put_back_on_the_hour(read, kind):
    times = pd.date_range("2024-03-30", periods=48, freq="h", tz="Europe/Berlin")
    drifted = times.tz_localize(None) + pd.to_timedelta([3, -3, 0, -700] * 12, unit="ms")
    frame = pd.DataFrame({"time": drifted, "x": 1.5})
    frame.to_excel(buffer := io.BytesIO(), index=False)
    days = ((drifted - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(4)
    content = {"xlsx": buffer.getvalue(), "parquet": frame.to_parquet()}
    table = read(content.get(kind, lines("time", *days)), timezone="Europe/Berlin")
    assert list(table.times()) == list(times)


def test_fast_readings_keep_their_fractions(read):
    times = pd.date_range("2024-01-01", periods=9, freq="250ms")
    assert list(read(lines("time", *times)).times()) == list(times)


def ends(starts, style):
    """A heading, and the rows, for periods that start at these times."""
    step, clock = starts[1] - starts[0], starts.tz_localize(None)
    if style == "the clock at the end":
        return "Interval End", *(starts + step).strftime("%Y-%m-%d %H:%M")
    if style == "date and clock":
        return "Datum;bis", *(clock.strftime("%d.%m.%Y;") + (clock + step).strftime("%H:%M"))
    minutes = (clock + step - clock.normalize()).total_seconds().astype(int) // 60
    if style in ("Hour Ending", "Fecha"):
        days = clock.strftime("%Y-%m-%d")
        return style, *(f"{d} {m // 60:02}:{m % 60:02}" for d, m in zip(days, minutes, strict=True))
    counted = (starts - starts.normalize()) // step + 1
    numbers = counted if style == "counted" else minutes * pd.Timedelta(minutes=1) // step
    return "Fecha;Hora", *(clock.strftime("%Y-%m-%d;") + numbers.astype(str))


@pytest.mark.parametrize("day", ["2024-03-09", "2024-11-02"])
@pytest.mark.parametrize("step", ["h", "15min"])
@pytest.mark.parametrize(
    "style",
    ["Hour Ending", "Fecha", "the clock at the end", "date and clock", "counted", "numbered"],
)
def test_ends_of_periods_across_a_clock_change(read, day, step, style):
    last = pd.Timestamp(day) + pd.Timedelta(days=3)
    starts = pd.date_range(day, last, freq=step, tz="America/Chicago", inclusive="left")
    assert list(read(lines(*ends(starts, style)), timezone="America/Chicago").times()) == list(
        starts
    )


@pytest.mark.parametrize("heading", ["Weekend time", "Trend", "Month end"])
def test_other_headings_move_no_times(read, heading):
    times = NAIVE.normalize() if heading == "Month end" else NAIVE
    assert list(read(lines(heading, *times)).times()) == list(times)


@pytest.mark.parametrize(
    ("form", "repeated"),
    [
        ("HE{:02}", "HE02"),
        ("H {}", "H 2"),
        ("{:02}", "02X"),
        ("{}", "25"),
        ("{1:02} - {0:02}", "01 - 02"),
    ],
)
def test_labelled_hours_across_the_autumn_change(read, form, repeated):
    starts = pd.date_range("2024-11-02", periods=73, freq="h", tz="America/Chicago")
    hours = [form.format(hour + 1, hour) for hour in starts.hour]
    hours[26] = repeated
    content = lines("Dag;Uur", *(starts.strftime("%Y-%m-%d;") + pd.Index(hours)))
    assert list(read(content, timezone="America/Chicago").times()) == list(starts)


def test_a_clock_that_drifts_back_over_midnight_keeps_its_date(read):
    times = pd.date_range("2024-01-01", periods=72, freq="h")
    clocks = (times - pd.to_timedelta(range(72), unit="ms")).strftime("%H:%M:%S.%f")
    assert list(read(lines("date;time", *(times.strftime("%F;") + clocks))).times()) == list(times)


def test_a_day_of_the_month_is_no_hour(read):
    days = pd.date_range("2024-01-01", periods=70)
    assert list(read(lines("Fecha;Dia", *days.strftime("%F;%d"))).times()) == list(days)
