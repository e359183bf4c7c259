"""Where a report comes from: the version, the command and the inputs.

A report gets passed around, so it holds no folder, no environment and no argument of a script.
"""

import hashlib
import os
import shlex
import sys
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ccopt.data.arrays import chunks
from ccopt.data.errors import InputError
from ccopt.data.samples import Samples, as_samples
from ccopt.reports.formats import shorten


@dataclass(frozen=True)
class Input:
    """A file, or samples in memory. A pipe can be read only once, so it has no hash."""

    name: str
    sha256: str | None
    is_file: bool = True

    @classmethod
    def of(cls, path: Any) -> "Input":
        """A file as it is now, by its name alone. An `Input` stays as it is."""
        if isinstance(path, Input):
            return path
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"inputs holds a {type(path).__name__}. Give the paths of files.")
        file = Path(path).expanduser()
        try:
            if file.exists() and not (file.is_file() or file.is_dir()):
                return cls(file.name, None)
            with file.open("rb") as stream:
                return cls(file.name, hashlib.file_digest(stream, "sha256").hexdigest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None

    @classmethod
    def of_samples(cls, data: Any, name: str | None = None) -> "Input":
        """The hash is of the values, row by row as little-endian doubles, and then any weights."""
        samples, digest = as_samples(data), hashlib.sha256()
        for part in chunks(*samples.values.shape):
            digest.update(np.ascontiguousarray(samples.values[part], "<f8").data)
        if samples.weights is not None:
            digest.update(np.ascontiguousarray(samples.weights, "<f8").data)
        size = f"{samples.count:,} × {samples.dimension:,}"
        return cls(
            f"{size} values of {name or name_of(samples)}", digest.hexdigest(), is_file=False
        )

    @classmethod
    def of_several(cls, sets: Sequence["Input"], kind: str = "sets of samples") -> "Input":
        """The hash of their hashes, in hexadecimal and end to end."""
        digest = hashlib.sha256("".join(each.sha256 or "" for each in sets).encode())
        return cls(f"{len(sets):,} {kind}", digest.hexdigest(), is_file=False)


def name_of(samples: Samples) -> str:
    return shorten(", ".join(source.name for source in samples.sources), 40)


def check_unseen(fitted: Any, held_out: Any, name: str) -> None:
    """Refuse to call samples held out that `name` was fitted to. Their columns are in one order.

    Samples that repeat among themselves, as counts do, may well recur in new ones.
    """
    old, new = as_samples(fitted), as_samples(held_out)
    is_distinct = (old.places_in(old) == np.arange(old.count)).all()
    seen = int((new.places_in(old) >= 0).sum())
    if np.array_equal(old.values, new.values) or (is_distinct and seen > new.count / 2):
        raise InputError(
            f"{seen} of the {new.count} held-out samples are among those that {name} was fitted "
            "to. Give only new ones, or leave `held_out` out."
        )


def input_files(paths: Any) -> tuple[Input, ...]:
    """Of one path or several. None stands for no file."""
    is_one = isinstance(paths, str) or not isinstance(paths, Iterable) or hasattr(paths, "shape")
    return tuple(Input.of(path) for path in ([paths] if is_one else paths) if path is not None)


def version() -> str:
    """That of the source tree, if this runs from one, and otherwise the installed one."""
    with suppress(OSError, KeyError, ValueError):
        settings = Path(__file__).parents[2] / "pyproject.toml"
        if (project := tomllib.loads(settings.read_text("utf-8"))["project"])["name"] == "ccopt":
            return str(project["version"])
    try:
        return metadata.version("ccopt")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def command_line(words: Sequence[str]) -> str:
    """One of ccopt's own commands, with each path that leaves this folder cut to its name."""

    def cut(word: str) -> str:
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        is_path = os.path.isabs(value) or value.startswith(("~", os.pardir))
        return flag + equals + ((is_path and Path(value).name) or value)

    return shlex.join(["ccopt", *map(cut, words)])


def running_script() -> str:
    """The user's script. Its arguments may be passwords, so they are only counted."""
    main = sys.modules.get("__main__")
    if not isinstance(file := getattr(main, "__file__", None), str) or file.startswith("<"):
        return "a Python session or notebook"
    name = shlex.quote(Path(file).name)
    if (spec := getattr(main, "__spec__", None)) is not None:
        name = f"-m {spec.name.removesuffix('.__main__')}"
    count = len(sys.argv[1:])
    return f"python {name}" + f" (and {count} argument{'s' * (count > 1)}, not shown)" * (count > 0)
