"""The headers for a kernel's draws, and what they need to know about the installed NumPy."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from vecgpu.compiler import Program, ir
from vecgpu.compiler.codegen.printer import c_type
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT32, FLOAT64, Memory
from vecgpu.compiler.numeric.measured import numpy_fuses
from vecgpu.compiler.tracing.captures import OPT_IN, OWN_STREAM
from vecgpu.errors import CompileError
from vecgpu.introspect.code import Stack
from vecgpu.kernel.backend.build import header

LAYERS = 256
# How far a layer's threshold may be from the one that the widths imply, through rounding.
_SLACK = 128


class Layer(NamedTuple):
    inner: int
    width: float
    height: float


def text_for(program: Program, names: Mapping[Memory, str], cuda: bool) -> str:
    """The headers that a kernel's draws need besides random.h, with their tables."""
    draws = [s for s in ir.walk([*program.reset, *program.step]) if isinstance(s, ir.Draw)]
    in_memory = [draw.words for draw in draws if draw.words]
    if in_memory and cuda:
        raise _only_on_cpu(program, in_memory[0].stack)
    parts = [header("twister.h")] if in_memory else []
    families = [x for x in ("draw", "legacy") if any(f"{x}::" in draw.op for draw in draws)]
    lent = {names[x.words.memory]: x.words.kind for x in draws if x.words and x.is_shared}
    return "\n".join([*parts, *map(_samplers, families), *_taking_back(lent)])


def _only_on_cpu(program: Program, stack: Stack) -> CompileError:
    reason = "Only a kernel for the CPU can draw from this generator itself"
    fix = "Draw from `self.np_random`"
    if not program.has_opted_in:
        reason, fix = f"{reason}. On a GPU, this {OWN_STREAM}", OPT_IN
    unsupported = Unsupported(reason, fix, stack)
    return CompileError(unsupported.explain(type(program.env.unwrapped).__name__))


def _taking_back(lent: Mapping[str, str]) -> Iterator[str]:
    """What runtime/cpu.h calls before a copy's turn, and after one that has failed."""
    loans = [f"{x if x == 'OtherGenerator' else 'loan'}(b.{name})" for name, x in lent.items()]
    for action in ("remember", "take_back") if lent else ():
        body = " ".join(f"{loan}.{action}();" for loan in loans)
        yield f"namespace vg {{ VG_INLINE void {action}_shared(const Buffers& b) {{ {body} }} }}"


@functools.cache
def _samplers(family: str) -> str:
    major, minor = map(int, np.__version__.split(".")[:2])
    macros: dict[str, object] = {"VG_NUMPY": 100 * major + minor, "VG_FAMILY": family}
    macros |= {"VG_LEGACY": int(family == "legacy"), "VG_FUSED": int(numpy_fuses())}
    for name in () if family == "legacy" else ("normal", "exponential"):
        for dtype in (FLOAT64, FLOAT32):
            layers = ziggurat(name, dtype)
            rows = ", ".join(f"{{{k}ull, {w.hex()}, {h.hex()}}}" for k, w, h in layers)
            macros[f"VG_{name.upper()}_LAYERS_{c_type(dtype).upper()}"] = rows
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    return "\n".join([*lines, header("distributions.h"), *(f"#undef {x}" for x in macros)])


@functools.cache
def ziggurat(name: str, dtype: np.dtype[Any]) -> list[Layer]:
    """NumPy's layers, measured by feeding its sampler chosen bits.

    Computing them would round differently, and every width shows in the results.
    """
    bits = np.random.SFC64(0)
    sample = getattr(np.random.Generator(bits), f"standard_{name}")
    is_normal, is_narrow = name == "normal", dtype == FLOAT32
    mantissa = 23 if is_narrow else 52 if is_normal else 53

    def probe(layer: int, steps: int) -> tuple[float, bool]:
        """The sample, and whether it took more than one draw."""
        word = steps << 9 | layer if is_normal else (steps << 8 | layer) << (1 if is_narrow else 3)
        # From this state the generator gives `word`, then almost zero. The last entry counts.
        state: Any = {"state": np.array([word, 0, 0, 0], np.uint64)}
        bits.state = {"bit_generator": "SFC64", "state": state, "has_uint32": 0, "uinteger": 0}
        x, after = sample(dtype=dtype), bits.state
        return x, after["state"]["state"][3] > 1 or after["has_uint32"] != is_narrow

    widths = [probe(layer, 1)[0] for layer in range(LAYERS)]

    def inner(layer: int) -> int:
        # Layer 0 is the base, which lies under the last. Layer 1 is the top.
        guess = 0 if layer == 1 else int(widths[layer - 1] / widths[layer] * 2**mantissa)
        near = range(max(guess - _SLACK, 0), guess + _SLACK)
        return near[bisect.bisect(near, False, key=lambda steps: probe(layer, steps)[1])]

    def height(layer: int) -> float:
        if is_narrow:
            return float(np.float32(ziggurat(name, FLOAT64)[layer].height))
        x = widths[layer] * 2**mantissa if layer else 0.0
        return math.exp(-0.5 * x * x if is_normal else -x)

    return [Layer(inner(layer), widths[layer], height(layer)) for layer in range(LAYERS)]
