"""Where a piece of code is, and whether it is the user's or a library's."""

from __future__ import annotations

import functools
import linecache
import sys
from dataclasses import dataclass
from pathlib import Path
from types import CodeType


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    function: str

    @classmethod
    def of(cls, code: CodeType) -> Location:
        return cls(code.co_filename, code.co_firstlineno, code.co_name)

    def __str__(self) -> str:
        header = f'  File "{self.file}", line {self.line}, in {self.function}'
        text = linecache.getline(self.file, self.line).strip()
        return f"{header}\n    {text}" if text else header


Stack = tuple[Location, ...]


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
