"""The per-user cache on disk. Any number of processes may share it, and damage it."""

from __future__ import annotations

import atexit
import functools
import hashlib
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs


def key_for(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def wanted_directory() -> Path:
    return Path(os.environ.get("VECGPU_CACHE_DIR") or platformdirs.user_cache_dir("vecgpu"))


def directory() -> Path:
    """A temporary folder if the wanted one cannot be written."""
    path = wanted_directory()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return _temporary_directory()
    return path if os.access(path, os.W_OK) else _temporary_directory()


def find(key: str) -> Path | None:
    return next((path for path, _ in entries(key)), None)


def entries(key: str) -> Iterator[tuple[Path, bytes]]:
    """An entry's name ends in the hash of its contents, which shows up a damaged one."""
    for path, _ in _newest_first(f"{key}-"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if path.name == _name(key, contents := path.read_bytes()):
                yield path, contents


def trim(prefix: str, most_entries: float = math.inf, most_bytes: float = math.inf) -> None:
    """Of the entries whose keys start so, delete the oldest until the rest are within bounds."""
    for at, (path, size) in enumerate(_newest_first(prefix)):
        most_bytes -= size
        if at >= most_entries or most_bytes < 0:
            path.unlink(missing_ok=True)


def _newest_first(prefix: str) -> list[tuple[Path, int]]:
    """With their sizes."""
    found = {}
    for path in directory().glob(f"{prefix}*"):
        with suppress(FileNotFoundError):  # another process has trimmed it
            found[path] = path.stat()
    return [(x, found[x].st_size) for x in sorted(found, key=lambda x: -found[x].st_mtime_ns)]


def add(key: str, contents: bytes) -> Path:
    path = directory() / _name(key, contents)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix="partial", delete=False) as file:
        file.write(contents)
    os.replace(file.name, path)
    return path


def _name(key: str, contents: bytes) -> str:
    return f"{key}-{hashlib.sha256(contents).hexdigest()[:16]}"


@functools.cache
def _temporary_directory() -> Path:
    path = tempfile.mkdtemp(prefix="vecgpu-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)
