"""The groups of samples that a `by=` argument describes."""

from typing import Any

import numpy as np

from ccopt.data.arrays import Ints
from ccopt.data.errors import InputError
from ccopt.data.samples import Samples


def split_off_labels(data: Any, by: Any) -> tuple[Any, Any]:
    """Where `by` names a column of a DataFrame: the other columns, and that one's labels."""
    if isinstance(by, str) and by in getattr(data, "columns", ()):
        return data.drop(columns=by), data[by]
    return data, by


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
    if index is not None and hasattr(by, "iloc") and by.index.is_unique:
        return by.loc[index] if index.isin(by.index).all() else by
    return by
