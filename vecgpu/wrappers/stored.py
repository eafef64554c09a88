"""Checks on saved statistics and snapshots, all made before anything is changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecgpu.arrays import to_numpy

VERSION = 1

Values = dict[str, np.ndarray[Any, Any]]


def check_version(saved: Any, source: str) -> None:
    if not isinstance(saved, Mapping) or "version" not in saved:
        raise ValueError(f"This has no version, so it is not what {source} gives")
    if not np.array_equal(saved["version"], VERSION):
        raise ValueError(
            f"This was saved as version {saved['version']}, and this vecgpu reads version {VERSION}"
        )


def checked_values(saved: Mapping[str, Any], arrays: Mapping[str, Any], settings: Any) -> Values:
    """Values for `arrays`, from those saved beside the same `settings`."""
    expected = {*arrays, *settings}
    if set(saved) != expected:
        raise ValueError(
            f"The saved values are {sorted(saved)}, and these wrappers need {sorted(expected)}. "
            "Wrap the env as it was wrapped when they were saved."
        )
    for name, setting in settings.items():
        if not np.array_equal(saved[name], setting):
            raise ValueError(f"{name} was {saved[name]} when this was saved, and is {setting} here")
    values = {name: to_numpy(saved[name]) for name in arrays}
    for name, array in arrays.items():
        found = values[name]
        if found.shape != array.shape or not np.can_cast(found.dtype, array.dtype):
            raise ValueError(
                f"The saved {name} is {found.dtype} of shape {found.shape}, and this env needs "
                f"{array.dtype} of shape {array.shape}"
            )
    return values
