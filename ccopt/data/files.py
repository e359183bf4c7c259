"""Writing a file in one step."""

import os
import secrets
import shutil
from pathlib import Path

from ccopt.data.errors import InputError


def write_whole(path: Path, content: str, what: str) -> None:
    """Write all of the content, or leave the file as it was. `what` names it in an error."""
    try:
        _replace(path, content)
    except OSError as error:
        raise InputError(
            f"Cannot write {what} to {path}: {error.strerror}. Choose another path."
        ) from None


def _replace(path: Path, content: str) -> None:
    if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
        path.write_text(content, encoding="utf-8")
        return
    path = path.resolve()
    draft = path.with_name(f".ccopt-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
