"""The wrappers' stored formats. What is loaded is checked before anything is changed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecgpu.core.arrays import to_numpy
from vecgpu.wrappers.moments import Moments, Statistics

VERSION = 1

Values = dict[str, np.ndarray[Any, Any]]


def statistics_of(normalisers: Mapping[str, Moments]) -> dict[str, Any]:
    found: dict[str, Any] = {"version": VERSION}
    for prefix, moments in normalisers.items():
        own = moments.read()._asdict() | moments.settings
        found |= {f"{prefix}.{name}": value for name, value in own.items()}
    return found


def load_statistics(normalisers: Mapping[str, Moments], saved: Mapping[str, Any]) -> None:
    check_version(saved, "statistics() or save_statistics()")
    own = statistics_of(normalisers)
    names = [f"{prefix}.{name}" for prefix in normalisers for name in Statistics._fields]
    arrays = {name: np.asarray(own.pop(name)) for name in names}
    values = checked_values(saved, arrays, settings=own)
    loaded = {
        prefix: Statistics(*(values[f"{prefix}.{name}"] for name in Statistics._fields))
        for prefix in normalisers
    }
    for prefix, (mean, var, count) in loaded.items():
        is_finite = all(np.isfinite(x).all() for x in (mean, var, count))
        if not is_finite or (var < 0).any() or count <= 0:
            raise ValueError(
                f"The saved statistics of {prefix} are damaged: they need finite values, "
                "a variance that is not negative, and a positive count"
            )
    for prefix, statistics in loaded.items():
        normalisers[prefix].write(statistics)


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file))
        except Exception as error:  # zipfile and NumPy have many ways to say so
            raise ValueError(f"{path} is not a file of statistics: {error}") from error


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
