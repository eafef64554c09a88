"""Numbers from the caller that a kernel reads from its columns, so that they may change freely.

They are `reset`'s options, and guarded values that have changed before.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from vecgpu.compiler.env.interface import OPTIONS
from vecgpu.compiler.env.state import StateTypes
from vecgpu.compiler.tracing.inferred_types import InferredType
from vecgpu.compiler.values.flow import NO_FLOW
from vecgpu.compiler.values.kinds import Value, is_kernel_dtype, is_number
from vecgpu.errors import CompileError
from vecgpu.introspect.objects import mutables_in
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel

_LARGEST_PARAMETER = 1024
# Fewer copies than this are reset in Python within milliseconds, which beats compiling again.
FEWEST_COPIES_FOR_OPTIONS = 256


class Options:
    def __init__(self) -> None:
        # A trial run resets with these.
        self.latest: dict[str, Any] = {}
        self._refused = InferredType(always_varies=True)

    def take(
        self, options: Any, kernel: LoadedKernel, rebuilt: Callable[[StateTypes], LoadedKernel]
    ) -> bool:
        """`rebuilt` replaces the kernel with one for wider types."""
        program = kernel.program
        if type(options) is not dict or not program.takes_empty_options:
            return False
        if not options and OPTIONS not in program.slots:
            return True
        if kernel.settings.num_envs < FEWEST_COPIES_FOR_OPTIONS or not _is_numeric(options):
            return False
        types, earlier = program.types.copy(), self.latest
        self.latest = copy.deepcopy(options)
        # All copies are given one dict, so none may write to it.
        if types.admit(OPTIONS, [{}, options], is_running=True, is_aliased=True):
            refused = self._refused.copy()
            if not refused.absorb(cast(Value, options), NO_FLOW):
                return False
            try:
                kernel = rebuilt(types)
            except CompileError:
                self._refused, self.latest = refused, earlier
                return False
        return write_options(kernel, options)


def fits_state(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(fits_state, value))
    return is_number(value) and (type(value) is not int or -(2**63) <= value < 2**63)


def is_small(value: Any) -> bool:
    """Whether these are numbers that every copy can afford to have for itself."""
    if value is None or not (fits_state(value) or _is_numeric(value)):
        return False
    sizes = (x.size if isinstance(x, np.ndarray) else len(x) for x in mutables_in(value))
    return sum(sizes) <= _LARGEST_PARAMETER


def _is_numeric(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_numeric(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_numeric, value))
    if type(value) is np.ndarray:
        return is_kernel_dtype(value.dtype)
    # An int may have to share a column with floats.
    return value is None or (is_number(value) and (type(value) is not int or abs(value) < 2**53))


def write_options(kernel: LoadedKernel, options: dict[str, Any]) -> bool:
    if OPTIONS in kernel.program.slots:
        kernel.store.write_values(OPTIONS, [options])
    return OPTIONS in kernel.program.slots


def write_parameters(kernel: LoadedKernel) -> None:
    for name, guard in kernel.program.parameters.items():
        kernel.store.write_values(name, [guard.current()])
