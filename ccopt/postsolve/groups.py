"""The groups of samples that a `by=` argument describes."""

from typing import Any

import numpy as np

from ccopt.data.arrays import Ints
from ccopt.data.errors import InputError
from ccopt.data.frames import as_labelled
from ccopt.data.labels import aligned, index_of, match
from ccopt.data.samples import Samples


def split_off_labels(data: Any, by: Any) -> tuple[Any, Any]:
    """Where `by` names a column of a DataFrame: the other columns, and that one's labels."""
    data = as_labelled(data, samples=True)
    if isinstance(by, str) and by in getattr(data, "columns", ()):
        return data.drop(columns=by), data[by]
    return data, by


def check_one_order(by: Any, indexes: list[Any]) -> None:
    """Refuse groups that go by position, where the quantities differ in the order of samples."""
    indexes = [index for index in indexes if index is not None]
    sides = ("The samples", "those observed with them")
    if by is None or isinstance(by, str) or callable(by):
        return
    if any(match(indexes[0], index, sides) is not None for index in indexes[1:]):
        own = index_of(as_labelled(by))
        if own is None or not indexes[0].isin(own).all():
            raise InputError(
                "by goes by position, but the new samples come in different orders. Give by as a "
                "Series with their index, or put them all in one order."
            )


def group_positions(by: Any, samples: Samples) -> dict[Any, Ints]:
    """The positions of each group's samples, by label, in the labels' order."""
    import pandas as pd

    labels = _labels(by, samples.index)
    if np.ndim(labels) != 1 or len(labels) != samples.count:
        raise InputError(
            f"by has shape {np.shape(labels)}, but there are {samples.count} samples. "
            "Give one label per sample."
        )
    codes, names = pd.factorize(pd.Series(labels), sort=True)
    if codes.min() < 0:
        raise InputError(
            f"by has no label for sample {codes.argmin()} (counting from 0). Fill it in, or drop "
            "that sample."
        )
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(names.tolist(), members, strict=True))


def _labels(by: Any, index: Any) -> Any:
    if isinstance(by, str) or callable(by):
        if index is not None and callable(by):
            return index.map(by)
        if index is not None and by in index.names:
            return index.get_level_values(by)
        if index is not None and hasattr(index, by):
            return getattr(index, by)
        raise InputError(
            f"by={by!r} matches no column of the samples and nothing in their index. Give one "
            'label per sample, or samples with a DatetimeIndex for names such as "month".'
        )
    return aligned(by, index, ("The samples", "by"), extra=True, repeats=True)
