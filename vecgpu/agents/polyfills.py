"""What a kernel does in place of the few calls of a `World` that only suit Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.compiler.library.entries import defines
from vecgpu.core.arrays import to_numbers
from vecgpu.pool.recorder import one_number


@defines(to_numbers)
def _to_numbers(value: Any) -> Any:
    return np.asarray(value)


@defines(one_number)
def _one_number(value: Any, name: str) -> Any:
    return np.asarray(value).item()
