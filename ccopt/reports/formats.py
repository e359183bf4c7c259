"""Numbers and names, as a reader wants to see them."""

import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

MISSING = "–"
_NAMES_SHOWN = 3
_FIGURE = r"[-+<]?[\d.,]+(e[-+]\d+)?%?"
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def number(value: float | None, digits: int = 4) -> str:
    """About `digits` significant digits, and every digit before the point."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    if 999.5 <= abs(value) < 1e12:
        decimals = max(digits - len(str(round(abs(value)))), 0)
        return f"{round(float(value), decimals):,}".removesuffix(".0")
    return f"{value + 0.0:.{digits}g}"


def percent(value: float | None, digits: int = 3) -> str:
    """A fraction as a percentage, with more digits where it would otherwise read as 100%."""
    if value is None or math.isnan(value):
        return MISSING
    if 0 < value < 1e-6:
        return "<0.0001%"
    while digits < 10 and value != 1 and number(100 * value, digits) == "100":
        digits += 1
    return f"{number(100 * value, digits)}%"


def moments(times: Any, *, with_clock: bool = True) -> list[str]:
    """A pandas index of times, each with its offset from UTC if it has a zone."""
    pattern = "%Y-%m-%d" + " %H:%M" * with_clock + " UTC%z" * bool(getattr(times, "tz", None))
    texts = (text.removesuffix("+0000") for text in times.strftime(pattern))
    return [re.sub(r"(UTC[-+]\d\d)(\d\d)", r"\1:\2", text) for text in texts]


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, numbers.Real):
        return number(None if value is None else float(value))
    return printable(str(value))


def is_numeric(cells: list[str]) -> bool:
    """Whether a column of formatted cells should align to the right."""
    return all(re.fullmatch(rf"{_FIGURE}( to {_FIGURE})?|-?inf|{MISSING}|", c) for c in cells)


def printable(text: str) -> str:
    """Without the characters that would steer a terminal or break a file."""
    return _CONTROLS.sub(" ", text)


def shorten(text: str, limit: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    half = (limit - 1) // 2
    return text if len(text) <= limit else f"{text[:half]}…{text[-half:]}"


def quoted(name: str, limit: int) -> str:
    return f"“{shorten(name, limit)}”"


def listed(names: Sequence[str], limit: int, separator: str = ", ", more: str = "more") -> str:
    """The first few names in quotes, and a count of the rest."""
    shown, rest = names[:_NAMES_SHOWN], len(names) - _NAMES_SHOWN
    return separator.join(quoted(n, limit) for n in shown) + f" and {rest:,} {more}" * (rest > 0)
