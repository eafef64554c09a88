"""The generators that all copies share with the caller, as a CPU kernel gets them."""

from __future__ import annotations

from vecgpu.compiler import Program
from vecgpu.compiler.ir import Memory
from vecgpu.core.batch import AnyArray


class SharedRngs:
    def __init__(self, program: Program, tables: dict[Memory, AnyArray]) -> None:
        pass

    def lend(self) -> None:
        """Before a launch."""

    def collect(self) -> None:
        """After one, and before any Python draws."""
