"""Which row holds the column names, below any titles and above the first row of values."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ccopt.tables.grid import head_rows, matches
from ccopt.tables.numbers import GAP, WrittenNumbers
from ccopt.tables.times import CLOCK, MOMENT

_UNIT = re.compile(
    r"[\[(].*[\])]|(in )?([kmg]?(wh?|va|var|v)|%|p\.?u\.?|m/s|°[cf]|hz|eur|usd|[€$])(/\w+)?"
    r"|units?:?|einheit|utc|[ymd]{2,4}[-./][-./ymdhs: ]+|hh:mm(:ss)?|-",
    re.IGNORECASE,
)
_BAD_VALUE = re.compile(
    r"#\S+$|[-+]?inf(inity)?$|[\W\d]+$|([a-z.]+ |[~<>] ?)?[-+]?\d+[.,]\d+ ?\w*$", re.IGNORECASE
)
_MAX_TITLE_PAIRS = 6


def value_kinds(cells: list[str]) -> np.ndarray:
    """1 for a number, 2 for a date or a time, and 0 for anything else."""
    array = pa.array(cells, pa.string())
    return np.where(WrittenNumbers(array).is_number, 1, 2 * matches(array, f"{MOMENT}|{CLOCK}"))


def find_header(head: list[list[str]]) -> int | None:
    """The row that best names the columns of the first typical row of values."""
    width = max(map(len, head), default=0)
    if not width:
        return None
    head = head[: head_rows(width)]
    cells = [cell for row in head for cell in row + [""] * (width - len(row))]
    kinds = value_kinds(cells).reshape(-1, width)
    is_value, is_filled = kinds > 0, ~matches(pa.array(cells), GAP).reshape(-1, width)
    if not is_value.any():
        return int(is_filled.sum(axis=1).argmax())
    alike = _typical_rows(kinds)
    first, in_use = _first_data_row(head, alike, is_value), is_filled[alike].any(axis=0)
    is_word = is_filled & ~is_value & is_value[first]

    def fitness(row: int) -> tuple[int, int]:
        words = {head[row][column] for column in np.flatnonzero(is_word[row])}
        return int((is_filled[row] & in_use).sum()) + len(words), row

    rows = [row for row in range(first) if is_word[row].any()]
    rows = [row for row in rows if not is_units(head[row])] or rows
    rows = [row for row in rows if not _is_bad_data(head[row], is_word[row])] or rows
    if not rows:
        top = int(is_filled.any(axis=1).argmax())
        counting = [str(column) for column in range(width)]  # The names that pandas makes up.
        return top if head[top] in (counting, ["", *counting[:-1]]) and width > 1 else None
    last_blank = max((row for row in range(rows[-1]) if not any(head[row])), default=-1)
    return head.index(head[max((row for row in rows if row > last_blank), key=fitness)])


def _typical_rows(kinds: np.ndarray) -> np.ndarray:
    """The rows with the pattern of numbers and times that accounts for the most cells."""
    patterns = [row.tobytes() for row in kinds]
    cells: Counter[bytes] = Counter()
    for pattern, row in zip(patterns[::-1], kinds[::-1], strict=True):  # Ties go to later rows.
        cells[pattern] += int(np.count_nonzero(row))
    [(typical, _)] = cells.most_common(1)
    return np.flatnonzero([pattern == typical for pattern in patterns])


def _is_bad_data(row: list[str], is_word: np.ndarray) -> bool:
    """Whether the words of a row look less like names than like failed values, such as #REF!."""
    return all(_BAD_VALUE.match(row[column]) for column in np.flatnonzero(is_word))


def _first_data_row(head: list[list[str]], alike: np.ndarray, is_value: np.ndarray) -> int:
    """The first typical row, apart from pairs such as "Year, 2024" in a block of titles."""
    for row, following in pairwise(alike[:_MAX_TITLE_PAIRS]):
        if is_value[row, 0] or sum(map(bool, head[row])) != 2:
            break
        between = [sum(map(bool, cells)) for cells in head[row + 1 : following]]
        if len(between) > 1 and between[-1] and not between[-2]:
            return int(following)
    return int(alike[0])


def is_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    return bool(cells) and all(map(_UNIT.fullmatch, cells)) and any(cell != "-" for cell in cells)
