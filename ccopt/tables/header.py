"""Which rows hold the column names."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd

from .grid import matches
from .numbers import FAILED, GAP
from .times import CLOCK, MOMENT

# A number or a time; and with them, all else that cannot be a name, such as "approx. 3.5 MW".
VALUE = rf"\PL*\d\PL*(e[-+−]?\d+)?|{MOMENT}|{CLOCK}"
NO_NAME = rf"{VALUE}|{FAILED}|([a-z.]+ |[~<>] ?)?[-+]?\d+[.,]\d+ ?\w*"


def find_header(head: list[list[str]]) -> int:
    """The row that best names the columns of the first typical row of values, or -1."""
    width = max(*map(len, head), 1)
    cells = [cell for row in head for cell in row + [""] * (width - len(row))]
    is_value, is_gap, no_name = (
        matches(cells, p).reshape(-1, width) for p in (VALUE, GAP, NO_NAME)
    )
    if not is_value.any():
        return int(is_gap.sum(axis=1).argmin())
    # Typical rows have the first pattern of values that is frequent, or else the commonest.
    patterns = [row.tobytes() for row in is_value]
    counts = Counter(patterns)
    typical = max(reversed(counts), key=lambda p: counts[p] * sum(p))
    typical = next((p for p in counts if counts[p] > 4 and sum(p) > 1), typical)
    alike = [row for row, pattern in enumerate(patterns) if pattern == typical]
    first, sizes = alike[0], (~is_gap).sum(axis=1)
    for row, following in pairwise(alike[:3]):  # "Year, 2024" may stand among the titles.
        if sizes[row] == 2 and not is_value[row, 0] and not sizes[row : following - 1][-1:].all():
            first = following if sizes[following - 1] else first
    is_word, in_use = ~no_name & is_value[first], (~is_gap[alike]).any(axis=0)
    rows = [k for k in range(first) if is_word[k].any() and len(head[k]) > (in_use.sum() > 1)]
    if not rows:
        top, counting = int(sizes.astype(bool).argmax()), list(map(str, range(width)))
        return top if head[top] in (counting, ["", *counting[:-1]]) and width > 1 else -1

    def fitness(row: int) -> tuple[int, ...]:
        """Best is a row that names every column, then the fullest, then the lowest."""
        words = {head[row][column] for column in np.flatnonzero(is_word[row])}
        is_names = (~is_gap[row] | ~is_value[first])[1:].all() and not is_units(head[row])
        is_names &= len(head[row]) > np.flatnonzero(in_use)[-1]
        return is_names, (~is_gap[row] & in_use).sum() + len(words), row

    last_blank = max((row for row in range(rows[-1]) if not sizes[row]), default=-1)
    return head.index(head[max((row for row in rows if row > last_blank), key=fitness)])


def is_units(row: list[str]) -> bool:
    """Whether the cells are short, and some are symbols such as m/s or kW."""
    is_short = all(len(cell) < 8 or re.search(r"^[\[(]|[-/:]", cell) for cell in row)
    return is_short and any(re.search(r"^[\[(]|^.{,3}[/%°]|^\w[A-Z][a-z]?$", cell) for cell in row)


def name_columns(
    above: list[list[str]], names: list[str], below: list[list[str]], has_data: np.ndarray
) -> list[list[str]]:
    """Rows of headings: the names, made distinct if possible, and then their other spellings.

    The second row joins each name with its units.
    """
    spread = [pd.Series(row).replace("", None).ffill().fillna("") for row in above]
    whole, lower = (
        [" ".join(" ".join(cells).split()) for cells in zip(*rows, strict=True)]
        for rows in ([*spread, names, *below], [names, *below])
    )
    made_up = [f"x{k}" if k else "" for k in np.cumsum(has_data) * has_data]
    counts = Counter(names)
    unique = [
        (whole[k] if counts[name] > 1 else " ".join(name.split())) if name else made_up[k]
        for k, name in enumerate(names)
    ]
    return [unique, lower, whole, names, *below, *above, made_up]
