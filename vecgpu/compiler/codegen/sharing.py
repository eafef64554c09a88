"""Savings in an if-converted body that a C++ compiler does not find."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.ir import INT64, UINT8, Var

# What has been worked out from a variable's present value: "sin", "cos", or "byte" for the uint8
# that it was widened from.
Known = dict[Var, dict[str, Var]]


def with_shared_work(body: list[ir.Statement], known: Known | None = None) -> list[ir.Statement]:
    """An angle's sine and cosine are taken once and side by side, and bytes compare as bytes.

    That leaves dead code.
    """
    known = dict(known or {})
    out: list[ir.Statement] = []
    for statement in body:
        if isinstance(statement, ir.Compute):
            out += _rewritten(statement, known)
            continue
        for var in ir.assigned([statement]):
            known.pop(var, None)
        if isinstance(statement, ir.Nested):
            statement.body = with_shared_work(statement.body, known)
        out.append(statement)
    return out


def _rewritten(compute: ir.Compute, known: Known) -> list[ir.Statement]:
    """What is known is held in fresh variables, which nothing else assigns."""
    before: list[ir.Statement] = []
    learnt = {}
    match compute.op, compute.args:
        case (("sin" | "cos"), (Var() as angle,)):
            if compute.op not in known.get(angle, {}):
                known[angle] = {op: Var(angle.dtype) for op in ("sin", "cos")}
                before += [ir.Compute(x, op, (angle,)) for op, x in known[angle].items()]
            compute = replace(compute, op="copy", args=(known[angle][compute.op],))
        case "cast", (Var() as byte,) if (byte.dtype, compute.target.dtype) == (UINT8, INT64):
            learnt["byte"] = Var(UINT8)
            before.append(ir.Compute(learnt["byte"], "copy", (byte,)))
        case (("eq" | "ne"), (Var() as wide, np.generic() as number)):
            if "byte" in known.get(wide, {}) and 0 <= number.item() < 256:
                compute = replace(compute, args=(known[wide]["byte"], number.astype(UINT8)))
    known[compute.target] = learnt
    return [*before, compute]
