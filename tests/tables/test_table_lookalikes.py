"""Rows and numbers that look like samples: subtotals, bare blocks, numeric names, lone codes."""

import numpy as np
import pandas as pd
import pytest

from ccopt import InputError
from ccopt.tables.codes import suspected_codes
from ccopt.tables.reader import read_table
from ccopt.tables.subtotals import find_subtotals

VALUES = np.random.default_rng(5).normal([100, 0], [10, 4], (30, 2)).round(2)
WORDS = [first + second for first in "bcdfgh" for second in "aeiou"]
FRAME = pd.DataFrame(VALUES, WORDS, ["north", "south"])
BODY = FRAME.to_csv(index=False, header=False)
GROUPS = [FRAME[:4], FRAME[4:15], FRAME[15:22], FRAME[22:]]


def found(table, columns=("north", "south")):
    return table.numbers(columns).to_numpy().tolist()


def total(frame, how="sum"):
    return frame.agg(how).round(2).to_frame("Yhteensä").T


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize("side", [1, -1], ids=["below", "above"])
@pytest.mark.parametrize("labels", [True, False])
def test_subtotals_and_a_grand_total(read, how, side, labels):
    parts = [part for group in GROUPS for part in [group, total(group, how)][::side]]
    table = read(pd.concat([*parts, total(FRAME, how)]).to_csv(index=labels))
    assert found(table) == VALUES.tolist()
    assert "summary rows" in table.notes[0]


def test_two_levels_of_subtotals_in_one_column(read):
    a, b, c, d = ([group, total(group)] for group in GROUPS)
    frame = pd.concat([*a, *b, total(FRAME[:15]), *c, *d, total(FRAME[15:])])
    assert found(read(frame[["north"]].to_csv()), ["north"]) == VALUES[:, :1].tolist()


def test_chance_makes_no_subtotals():
    rng = np.random.default_rng(0)
    for shape in [(40, 1), (300, 1), (300, 2)] * 5:
        noise = rng.normal(size=shape)
        calm = noise.cumsum(axis=0).clip(0, 5)
        in_two_units = (noise[:, :1] * [1, 2]).round(2)
        for values in (noise, in_two_units, calm.round(2), rng.poisson(2.0, shape) * 1.0):
            assert not find_subtotals(values).any()


@pytest.mark.parametrize("names", ["", "north,south\n"])
@pytest.mark.parametrize(
    "second", [VALUES + 500, VALUES / [1, 1000], VALUES[:, [0, 1, 0]], VALUES[:, :1]], ids=range(4)
)
def test_a_bare_block_of_other_quantities_is_not_joined(read, names, second):
    text = f"{names}{BODY}\n{pd.DataFrame(second).to_csv(index=False, header=False)}"
    blank = 31 + bool(names)
    with pytest.raises(InputError, match=f"line {blank}: a second table may start"):
        read(text)
    table = read(text, header_line=int(bool(names)))
    assert found(table, table.columns) == VALUES.tolist()
    table = read(text, header_line=blank)
    assert found(table, table.columns) == second.tolist()


def test_bare_blocks_of_one_series_are_joined(read):
    blocks = [
        group.assign(run=k).to_csv(index=False, header=False) for k, group in enumerate(GROUPS)
    ]
    assert found(read("north,south,run\n" + blocks[0] + "\n".join(blocks[1:]))) == VALUES.tolist()


@pytest.mark.parametrize(
    ("frame", "labels"),
    [
        (FRAME.set_axis([101, 3], axis=1), False),
        (FRAME.set_axis([101, 3], axis=1).rename_axis("site"), True),
        (FRAME.round().set_axis([2023, 2024], axis=1), False),
        (FRAME[["north"]].set_axis([2024], axis=1), False),
        (pd.DataFrame(np.random.default_rng(0).poisson(3, (30, 5)), columns=range(1, 6)), False),
    ],
    ids=range(5),
)
def test_a_first_row_that_may_be_names_is_asked_about(read, frame, labels):
    with pytest.raises(InputError, match=r"line 1: .* may be column names"):
        read(text := frame.to_csv(index=labels))
    assert found(read(text, header_line=1), [*map(str, frame)]) == frame.to_numpy().tolist()


@pytest.mark.parametrize("first", ["0,0", "100,1.5"])
def test_a_first_sample_may_be_round(read, first):
    assert len(read(f"{first}\n{BODY}")) == 31


@pytest.mark.parametrize(
    ("code", "scale"), [(-99, 1), (-999, 5), (9999, 50), (-32768, 300), (-999.25, 1), (-5000, 1)]
)
def test_a_code_that_occurs_once(code, scale):
    assert suspected_codes(np.r_[scale * VALUES[:, 0], code]) == [code]


def test_dashes_under_the_names_and_a_code_fence(read):
    assert found(read(f"```\nnorth,south\n-----,-----\n{BODY}```\n")) == VALUES.tolist()


@pytest.mark.parametrize(
    ("names", "cells", "step"),
    [
        ("Hour", [f"{100 * hour}" for hour in range(1, 25)], "h"),
        ("Hour", [f"{hour:02}{minute:02}" for hour in range(24) for minute in (0, 30)], "30min"),
        ("Hour,Interval", [f"{h},{k}" for h in range(1, 25) for k in range(1, 5)], "15min"),
        ("Hour,Interval", [f"{hour},60" for hour in range(24)], "h"),
    ],
    ids=range(4),
)
def test_other_ways_to_count_the_day(read, names, cells, step):
    table = read(f"Date,{names},x\n" + "".join(f"2024-01-13,{cell},1.5\n" for cell in cells))
    assert list(table.times()) == list(pd.date_range("2024-01-13", periods=len(cells), freq=step))


@pytest.mark.parametrize("gappy", ["101.5,", "101,", ",-3"])
def test_a_sample_with_gaps_under_an_empty_one_starts_no_second_table(read, gappy):
    table = read(f"north,south\n{BODY},\n{gappy}\n{BODY}")
    assert table.numbers(["north", "south"], gaps=True).count().sum() == 121


def test_a_list_of_farms_may_be_parted_by_region(tmp_path):
    north, south = ("".join(f"f{at + k},{at + k}\n" for k in (3, 1, 4, 5, 2)) for at in (100, 200))
    (path := tmp_path / "farms.csv").write_text(f"farm,bus\n{north}\n{south}")
    assert len(read_table(path, samples=False)) == 10
