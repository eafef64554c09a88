"""Where a piece of code is, and whether it is the user's or a library's."""

from __future__ import annotations

import functools
import linecache
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType

import gymnasium


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    # With its package, if that is a library which the env calls. See `library_name`.
    function: str

    @property
    def is_in_library(self) -> bool:
        return "." in self.function

    @classmethod
    def of(cls, code: CodeType) -> Location:
        return cls(code.co_filename, code.co_firstlineno, code.co_name)

    def __str__(self) -> str:
        header = f'  File "{self.file}", line {self.line}, in {self.function}'
        text = linecache.getline(self.file, self.line).strip()
        return f"{header}\n    {text}" if text else header


Stack = tuple[Location, ...]


def library_name(function: FunctionType, layers: Sequence[type]) -> str | None:
    """Its public name, if it is in an installed package and no part of the env or its wrappers.

    `layers` are their classes, the env's last.
    """
    home = str(function.__globals__.get("__name__"))
    file = function.__code__.co_filename
    # A library may generate functions, as networkx does around each of its own.
    file = str(function.__globals__.get("__file__")) if file.startswith("<") else file
    if not is_installed(file) or home.startswith("vecgpu."):
        return None
    # Gymnasium's `Env` has a `step` too, but that does not make an env one of Gymnasium's.
    steps = [x for x in layers[-1].__mro__ if "step" in vars(x) and x is not gymnasium.Env]
    if _package(home) in {_package(cls.__module__) for cls in (layers[-1], *steps)}:
        return None
    if home in {base.__module__ for cls in layers for base in cls.__mro__}:
        return None
    parts, name = str(function.__module__).split("."), function.__qualname__
    first = name.partition(".")[0]
    found = getattr(sys.modules.get(function.__module__), first, function)
    modules = (".".join(parts[:length]) for length in range(1, len(parts)))
    exporting = (
        x for x in modules if getattr(sys.modules.get(x), "__dict__", {}).get(first) is found
    )
    return f"{next(exporting, function.__module__)}.{name}"


def _package(module: str) -> str:
    return module.partition(".")[0]


def is_library(module: str) -> bool:
    """Whether a module's functions come from the tables or not at all: none is inlined."""
    package = module.partition(".")[0]
    return package == "numpy" or (package in sys.stdlib_module_names and package != "__main__")


def is_foreign(module: str) -> bool:
    """Whether an imported module is Python's, an installed package's or vecgpu's."""
    package = module.partition(".")[0]
    file = "" if package == "__main__" else getattr(sys.modules.get(package), "__file__", None)
    return is_library(package) or is_installed(file or "")


@functools.lru_cache(maxsize=256)
def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package, or to vecgpu."""
    path = Path(file)
    is_ours = path.is_relative_to(Path(__file__).parents[1])
    return is_ours or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
