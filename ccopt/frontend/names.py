"""What a chance constraint's rows are called in results."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ccopt.data.samples import Source
from ccopt.program.chance import Grouping
from ccopt.program.rows import UncertainRows

_UNNAMED = re.compile(r"row \d+")


class Listed(str):
    """The name `stem[k]` of a row that has only its position in a named list."""

    @property
    def stem(self) -> str:
        return self[: self.rindex("[")]


def stem_of(name: str) -> str | None:
    """For a scalar row that `label_rows` named: what a label would follow. None if it is named."""
    if isinstance(name, Listed):
        return name.stem
    return name if _UNNAMED.fullmatch(name) else None


def piece_names(written: Grouping) -> list[str]:
    return [
        name if count == 1 else f"{name} (piece {number})"
        for name, count in zip(written.names, np.bincount(written.of_row).tolist(), strict=True)
        for number in range(1, count + 1)
    ]


def named_by_labels(
    rows: UncertainRows,
    written: Grouping | None,
    stems: Sequence[str | None],
    sources: Sequence[Source],
) -> tuple[UncertainRows, Grouping | None]:
    """The rows, called "Sat" or "demand[Sat]" where that is the only label they depend on.

    Args:
        stems: For each written row, the name of its array or list, or None to keep its own. Those
            with one stem change only if each has a label of its own.
    """
    if not any(stems) or not any(columns := list(map(_labels, sources))):
        return rows, written
    every = [c for s, own in zip(sources, columns, strict=True) for c in own or [None] * s.size]
    used = [k for k in np.flatnonzero(rows.reference.any(axis=0)).tolist() if every[k] is not None]
    if not used:
        return rows, written
    names, seen = list((written or rows).names), rows.reference[:, used] > 0
    if written is not None:
        seen = np.logical_or.reduceat(seen, written.starts)
    found = _common_labels(seen, [_levels(every[k]) for k in used])
    groups: dict[str, list[int]] = defaultdict(list)
    for row, stem in enumerate(stems):
        if stem is not None:
            groups[stem].append(row)
    groups = {s: g for s, g in groups.items() if len({found[k] for k in g} - {""}) == len(g)}
    uses = Counter(
        [*names, *(found[k] for s in groups if _UNNAMED.fullmatch(s) for k in groups[s])]
    )
    for stem, group in groups.items():
        is_bare = _UNNAMED.fullmatch(stem) and all(uses[found[k]] == 1 for k in group)
        for k in group:
            names[k] = found[k] if is_bare else f"{stem}[{found[k]}]"
    if len(set(names)) < len(names):
        return rows, written
    if written is None:
        return replace(rows, names=names), None
    written = replace(written, names=names)
    return replace(rows, names=piece_names(written)), written


def _labels(source: Source) -> tuple[Any, ...] | None:
    """Columns that count from 0 are only positions."""
    return None if source.columns == tuple(range(source.size)) else source.columns


def _levels(label: Any) -> tuple[str, ...]:
    """A timestamp at midnight is a day."""
    return tuple(
        str(part).removesuffix(" 00:00:00") if hasattr(part, "strftime") else str(part)
        for part in (label if isinstance(label, tuple) else (label,))
    )


def _common_labels(seen: np.ndarray, labels: list[tuple[str, ...]]) -> list[str]:
    """For each row, the levels on which all the coordinates that it holds agree."""
    levels = []
    first, is_used = seen.argmax(axis=1), seen.any(axis=1)
    for level in range(max(map(len, labels))):
        texts = np.array([label[level] if level < len(label) else "" for label in labels])
        codes = np.unique(texts, return_inverse=True)[1]
        agree = is_used & ~(seen & (codes != codes[first, None])).any(axis=1)
        levels.append(np.where(agree, texts[first], "").tolist())
    return [", ".join(filter(None, parts)) for parts in zip(*levels, strict=True)]
