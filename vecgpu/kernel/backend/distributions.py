"""What runtime/distributions.h needs to know about the installed NumPy."""

from __future__ import annotations

import bisect
import functools
import math
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from vecgpu.compiler import Program, ir
from vecgpu.compiler.codegen.printer import c_type
from vecgpu.compiler.ir import FLOAT32, FLOAT64

LAYERS = 256
# How far a layer's threshold may be from the one that the widths imply, through rounding.
_SLACK = 128


class Layer(NamedTuple):
    inner: int
    width: float
    height: float


def text_for(program: Program) -> str:
    """The header with its tables; nothing, for a kernel that does not use it."""
    draws = (s for s in ir.walk([*program.reset, *program.step]) if isinstance(s, ir.Draw))
    return _text() if any("draw::" in draw.op for draw in draws) else ""


@functools.cache
def _text() -> str:
    major, minor = map(int, np.__version__.split(".")[:2])
    lines = [f"#define VG_NUMPY {100 * major + minor}"]
    for name in ("normal", "exponential"):
        for dtype in (FLOAT64, FLOAT32):
            layers = ziggurat(name, dtype)
            rows = ", ".join(f"{{{k}ull, {w.hex()}, {h.hex()}}}" for k, w, h in layers)
            lines.append(f"#define VG_{name.upper()}_LAYERS_{c_type(dtype).upper()} {rows}")
    header = resources.files("vecgpu.kernel").joinpath("runtime", "distributions.h").read_text()
    return "\n".join([*lines, header])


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
