"""The per-user cache on disk. Any number of processes may share it, and damage it."""

from __future__ import annotations

import atexit
import functools
import hashlib
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

# What other processes cause. Windows refuses to replace or delete a file that is open or loaded.
_GONE_OR_IN_USE = (FileNotFoundError, PermissionError)


def key_for(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def wanted_directory() -> Path:
    return Path(os.environ.get("VECGPU_CACHE_DIR") or platformdirs.user_cache_dir("vecgpu"))


def directory() -> Path:
    """A temporary folder if the wanted one cannot be written."""
    path = wanted_directory()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _try_to_write_in(path)
    except OSError:
        return _temporary_directory()
    return path


@functools.cache
def _try_to_write_in(folder: Path) -> None:
    """On Windows, `os.access` says that any folder can be written."""
    _partial_file(folder, b"").unlink()


def _partial_file(folder: Path, contents: bytes) -> Path:
    """Not by `tempfile`, which on Windows keeps trying in a folder that cannot be written."""
    path = folder / f"partial{uuid.uuid4().hex}"
    path.touch(0o600, exist_ok=False)
    path.write_bytes(contents)
    return path


def find(key: str) -> Path | None:
    return next((path for path, _ in entries(key)), None)


def entries(key: str) -> Iterator[tuple[Path, bytes]]:
    """An entry's name ends in the hash of its contents, which shows up a damaged one."""
    for path, _ in _newest_first(f"{key}-"):
        with suppress(*_GONE_OR_IN_USE, IsADirectoryError):
            if path.name == _name(key, contents := path.read_bytes()):
                yield path, contents


def trim(prefix: str, most_entries: float = math.inf, most_bytes: float = math.inf) -> None:
    """Of the entries whose keys start so, delete the oldest until the rest are within bounds."""
    for at, (path, size) in enumerate(_newest_first(prefix)):
        most_bytes -= size
        if at >= most_entries or most_bytes < 0:
            with suppress(*_GONE_OR_IN_USE):
                path.unlink()


def _newest_first(prefix: str) -> list[tuple[Path, int]]:
    """With their sizes."""
    found = {}
    for path in directory().glob(f"{prefix}*"):
        with suppress(*_GONE_OR_IN_USE):
            found[path] = path.stat()
    return [(x, found[x].st_size) for x in sorted(found, key=lambda x: -found[x].st_mtime_ns)]


def add(key: str, contents: bytes) -> Path:
    path = directory() / _name(key, contents)
    partial = _partial_file(path.parent, contents)
    try:
        partial.replace(path)
    except PermissionError:
        partial.unlink()
        if not path.is_file():  # or another process has just added the same
            raise
    return path


def _name(key: str, contents: bytes) -> str:
    """Windows would add ".dll" to the name of a library that had no extension."""
    return f"{key}-{hashlib.sha256(contents).hexdigest()[:16]}.bin"


@functools.cache
def _temporary_directory() -> Path:
    path = tempfile.mkdtemp(prefix="vecgpu-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)
