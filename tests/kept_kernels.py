"""A kernel cache for one run of the tests, which starts with the builds of earlier runs.

vecgpu compares a kernel with Python once, and records that it has done so as an empty entry of
the cache. Those entries are left behind, so every run compares every kernel, in whichever of its
processes needs the kernel first.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def cache_for_one_run(kept):
    """Points VECGPU_CACHE_DIR at a new cache. `kept` is the folder of builds, if there is one."""
    with (
        tempfile.TemporaryDirectory(prefix="vecgpu-tests-", ignore_cleanup_errors=True) as cache,
        mock.patch.dict(os.environ, VECGPU_CACHE_DIR=cache),
        _linked(Path(kept).absolute(), Path(cache)) if kept else contextlib.nullcontext(),
    ):
        yield


@contextlib.contextmanager
def _linked(kept, cache):
    """Windows lets few users make symbolic links, and nobody delete a library that is loaded."""
    kept.mkdir(parents=True, exist_ok=True)
    for name in _builds_in(kept):
        (shutil.copyfile if os.name == "nt" else os.symlink)(kept / name, cache / name)
    try:
        yield
    finally:
        for name in _builds_in(cache) - _builds_in(kept):
            # In one move, since another run may be loading from there.
            Path(shutil.copyfile(cache / name, kept / f"partial{os.getpid()}")).replace(kept / name)


def _builds_in(folder):
    return {x.name for x in folder.glob("*-*.bin") if x.exists() and x.stat().st_size}
