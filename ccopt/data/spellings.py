"""Why two sets of labels that have nothing in common may yet mean the same things."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

_WORD = re.compile(r"[^\W\d_]+|\d+")

Words = tuple[str, ...]


def other_spelling(ours: Any, theirs: Any) -> str | None:
    """The reason not to pair these by position, if there is one."""
    if not (len(ours) and len(theirs)):
        return None
    mine, yours = (next(iter(labels)) for labels in (ours, theirs))
    pairs = [(mine, yours)]
    if isinstance(mine, tuple) and isinstance(yours, tuple):
        parts = [{frozenset(k) for k in side if isinstance(k, tuple)} for side in (ours, theirs)]
        if parts[0] & parts[1]:
            return f"their levels are in different orders, as in {mine} and {yours}"
        pairs = list(zip(mine, yours, strict=False))
    for one, other in (map(_kind_of_time, pair) for pair in pairs):
        if one and other and one != other:
            return f"one has {one} and the other {other}, which cannot be compared"
    has_text = any(isinstance(label, str | tuple) for label in (mine, yours))
    return misplaced(ours, theirs) if has_text else None


def misplaced(ours: Any, theirs: Any) -> str | None:
    """Names a label, or two that read alike, that position would not pair."""
    if len(ours) != len(theirs):
        return None
    ours, theirs = list(ours), list(theirs)
    if places := _crossing(ours, theirs):
        return f"{ours[places[0]]!r} stands in different places"
    has_text = any(isinstance(label, str | tuple) for label in (*ours[:1], *theirs[:1]))
    if has_text and ours != theirs and (places := _alike(ours, theirs)):
        one, other = ours[places[0]], theirs[places[1]]
        return f"{one!r} and {other!r} look like the same label, but stand in different places"
    return None


def _kind_of_time(label: Any) -> str | None:
    if isinstance(label, datetime):
        return f"times {'with' if label.tzinfo else 'without'} a time zone"
    if isinstance(label, date):
        return "dates"
    return f"periods of {label.freqstr}" if hasattr(label, "to_timestamp") else None


def _alike(ours: Any, theirs: Any) -> tuple[int, int] | None:
    """The places of two labels that read alike, and that position would not pair."""
    mine, yours = ([_words(label) for label in side] for side in (ours, theirs))
    if places := _crossing(*([_run_together(words) for words in side] for side in (mine, yours))):
        return places
    # Likeness without a prefix or a suffix is weaker evidence, so all the labels must show it.
    my_stems, your_stems = _stems(mine), _stems(yours)
    is_numbering = all(word.isdigit() for stem in my_stems for word in stem)
    if is_numbering and my_stems != mine and your_stems != yours:  # Farm 1 need not be at bus 1.
        return None
    return _crossing(my_stems, your_stems) if set(my_stems) == set(your_stems) else None


def _words(label: Any) -> Words:
    """Its words and numbers, without case, punctuation and leading zeros."""
    if isinstance(label, tuple):
        return tuple(word for part in label for word in _words(part))
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = str(label).removesuffix(" 00:00:00").casefold()
    return tuple(word.lstrip("0") or "0" for word in _WORD.findall(text))


def _run_together(words: Words) -> str:
    """The same for `NorthSea` and `north_sea`, but not for `1-12` and `11-2`."""
    return "".join(f" {word}" if word.isdigit() else word for word in words)


def _stems(labels: list[Words]) -> list[Words]:
    """Without the words that all of them have."""
    shared = set(labels[0]).intersection(*labels)
    return [tuple(word for word in words if word not in shared) for words in labels]


def _crossing(mine: Sequence[Any], yours: Sequence[Any]) -> tuple[int, int] | None:
    places = {key: place for place, key in enumerate(yours) if key != ""}
    crossed = (k for k, key in enumerate(mine) if key != yours[k] and key in places)
    return next(((k, places[mine[k]]) for k in crossed), None)
