"""Work is shared only where that changes no result."""

import numpy as np
import pytest

from vecgpu.compiler import ir
from vecgpu.compiler.codegen.sharing import with_shared_work
from vecgpu.compiler.ir import BOOL, FLOAT64, INT64, UINT8, Var

ANGLE = Var(FLOAT64)


def sine():
    return ir.Compute(Var(FLOAT64), "sin", (ANGLE,))


def turn():
    return ir.Compute(ANGLE, "add", (ANGLE, np.float64(1)))


def maybe(*body):
    return ir.If(Var(BOOL), list(body))


@pytest.mark.parametrize(
    ("body", "sines"),
    [
        ([sine(), sine(), maybe(sine())], 1),
        ([sine(), turn(), sine()], 2),
        ([sine(), maybe(turn()), sine()], 2),
        ([maybe(sine()), sine()], 2),
        ([sine(), ir.Loop([sine(), turn()])], 2),
    ],
    ids=["repeated", "changed", "perhaps changed", "perhaps skipped", "changed a round before"],
)
def test_a_sine_is_reused_only_where_it_is_certain(body, sines):
    shared = ir.walk(with_shared_work(body))
    assert sum(isinstance(s, ir.Compute) and s.op == "sin" for s in shared) == sines


@pytest.mark.parametrize(("number", "dtype"), [(0, UINT8), (255, UINT8), (256, INT64), (-1, INT64)])
def test_a_byte_is_compared_as_one_only_with_what_a_byte_can_be(number, dtype):
    wide = ir.Compute(Var(INT64), "cast", (Var(UINT8),))
    test = ir.Compute(Var(BOOL), "eq", (wide.target, np.int64(number)))
    left, right = with_shared_work([wide, test])[-1].args
    assert (left.dtype, right.dtype, right) == (dtype, dtype, number)
