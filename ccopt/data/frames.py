"""polars and xarray objects as pandas ones, without importing either library."""

from typing import Any

from ccopt.data.errors import SampleError

# Names of a DataArray's sample dimension. Beside a name of the first kind, time is a coordinate.
_SAMPLE_DIMENSIONS = (
    {"sample", "scenario", "observation", "obs", "draw", "member", "realization", "realisation"}
    | {"replicate", "trial", "path", "run", "simulation"},
    {"time", "timestamp", "datetime", "date", "snapshot", "hour", "day", "week", "month", "year"},
)


def library_of(data: Any) -> str:
    return str(type(data).__module__).partition(".")[0]


def as_labelled(data: Any, *, samples: bool = False) -> Any:
    """A polars object, or a DataArray of up to two dimensions, in pandas. Others stay as they are.

    Args:
        samples: Whether the data has a dimension of samples, which is then put first.
    """
    library, kind = library_of(data), type(data).__name__
    if library == "polars" and kind in ("DataFrame", "Series"):
        return _from_polars(data) if kind == "DataFrame" else _from_polars_series(data)
    if library != "xarray":
        return data
    if kind != "DataArray":
        raise SampleError(f"An xarray {kind} is not one array. Give a DataArray, as in data[name].")
    if samples and data.ndim > 1:
        data = data.transpose(_sample_dimension(data.dims), ...)
    return data.to_pandas() if data.ndim <= 2 else data


def _sample_dimension(dims: tuple[Any, ...]) -> Any:
    for names in _SAMPLE_DIMENSIONS:
        found = [dim for dim in dims if {str(dim).lower(), str(dim).lower().rstrip("s")} & names]
        if len(found) == 1:
            return found[0]
        if found:
            break
    raise SampleError(
        f"The DataArray's dimensions are {dims}, which does not say which one counts the samples. "
        f'Name that one "sample", as in `.rename({{{dims[0]!r}: "sample"}})`.'
    )


def _from_polars(frame: Any) -> Any:
    """polars has no index, so its dates and times become one."""
    import pandas as pd

    table = pd.DataFrame({column.name: _from_polars_series(column) for column in frame})
    kinds = {name: str(dtype.base_type()) for name, dtype in frame.schema.items()}
    if times := [name for name, kind in kinds.items() if kind in ("Date", "Datetime", "Time")]:
        table = table.set_index(times)
    if list(table.columns) == [f"column_{k}" for k in range(table.shape[1])]:  # Its default names.
        table.columns = pd.RangeIndex(table.shape[1])
    return table


def _from_polars_series(column: Any) -> Any:
    import pandas as pd

    values = column.to_numpy()
    if values.ndim > 1:
        return values
    series = pd.Series(values, name=column.name or None)
    zone = getattr(column.dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
