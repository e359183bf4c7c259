"""All that a `RadiusTracker` knows, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ccopt.data.errors import InputError
from ccopt.data.files import write_whole

FORMAT, VERSION = "ccopt.RadiusTracker", 1


@dataclass(frozen=True)
class State:
    """The tuples have an entry per row that holds by itself, and none before the first solve."""

    identity: str  # By which it knows its results, in any process.
    step: float
    floor: float
    regularizers: tuple[float, ...] = ()
    failures: tuple[float, ...] = ()  # The sum of each period's share.
    periods: int = 0
    lapses: int = 0
    lapsed: bool = False


def write_state(state: State, path: Path) -> None:
    data = {"format": FORMAT, "version": VERSION, **asdict(state)}
    write_whole(path, json.dumps(data, indent=2, allow_nan=False) + "\n", "the tracker")


def read_state(path: Path) -> State:
    remedy = "Restore it from a backup, or start anew with ccopt.RadiusTracker()."
    try:
        data = json.loads(
            path.read_bytes(), object_pairs_hook=_without_repeats, parse_float=_number
        )
    except OSError as error:
        raise InputError(
            f"Cannot read a tracker from {path}: {error.strerror}. Give the path that `save` "
            "wrote, or start anew with ccopt.RadiusTracker()."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is not a saved RadiusTracker: it cannot be read as JSON "
            f"({error}). {remedy}"
        ) from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(
            f'{path} is not a saved RadiusTracker, which has "format": "{FORMAT}". Give the path '
            "that `save` wrote."
        )
    if _is_count(version := data.get("version", 0)) and version > VERSION:
        raise InputError(
            f"{path} is in format version {version}, but this ccopt reads only up to version "
            f"{VERSION}. Upgrade ccopt."
        )
    if (name := _faulty_field(data)) is not None:
        fault = f"cannot be {json.dumps(data[name]):.60}" if name in data else "is missing"
        raise InputError(f'The saved RadiusTracker {path} is damaged: "{name}" {fault}. {remedy}')
    values = {field.name: data[field.name] for field in fields(State)}
    values |= {name: tuple(map(float, data[name])) for name in ("regularizers", "failures")}
    return State(**values)


def _faulty_field(data: dict[str, Any]) -> str | None:
    """The first that no tracker could have written. Each test may rely on those before it."""

    def are_within(values: Any, low: float, high: float) -> bool:
        return isinstance(values, list) and all(_is_finite(v) and low <= v <= high for v in values)

    tests = {
        "version": lambda v: _is_count(v) and v == VERSION,
        "identity": lambda v: isinstance(v, str) and bool(v),
        "step": lambda v: _is_finite(v) and 0 < v <= 1,
        "floor": lambda v: _is_finite(v) and -1 <= v <= 0,
        "periods": _is_count,
        "lapses": _is_count,
        "lapsed": lambda v: isinstance(v, bool),
        # The first regularizer is a probability, and each period adds less than a step.
        "regularizers": lambda v: (
            are_within(v, data["floor"], 1 + data["step"] * data["periods"])
            and (bool(v) or not data["periods"])
        ),
        "failures": lambda v: (
            are_within(v, 0, data["periods"]) and len(v) == len(data["regularizers"])
        ),
    }
    return next((name for name, test in tests.items() if not test(data.get(name))), None)


def _number(text: str) -> float:
    """JSON does not tell 1.0 from 1."""
    return int(value) if (value := float(text)).is_integer() else value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError("a key occurs twice")
    return data


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**53


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**53
