"""Which functions a program becomes, and on CUDA the launches that run them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from vecgpu.compiler import Program, ir
from vecgpu.compiler.codegen import stages
from vecgpu.compiler.ir import Memory

Body = list[ir.Statement]

# Launched only with same-step autoreset.
RECORD = "vg_record"

# CUDA reserves a kernel's own arrays for every thread that the GPU could run, however few are
# launched. This much it reserves anyway.
_LOCAL_BYTES = 1024
_ARRAY = re.compile(r"^  (bool|real|[fiu]\d+) (\w+)\[(\d+)\];$", re.MULTILINE)


class Launch(NamedTuple):
    name: str
    # What each thread calls: a function of cuda.h.
    thread: str
    threads_per_copy: int = 1


_STEP = Launch("vg_step", "step_thread")
_RESET = Launch("vg_reset", "reset_thread")


@dataclass
class Plan:
    """If it is split into stages, `reset` is the reset's first and `step` the step's last."""

    reset: Body
    step: Body
    functions: dict[str, Body] = field(default_factory=dict)
    launches: dict[str, list[Launch]] = field(default_factory=dict)
    scratch: list[Memory] = field(default_factory=list)
    global_state: Memory | None = None
    is_staged: bool = False


def with_temporaries(bodies: dict[str, str], real_bits: int) -> tuple[dict[str, str], int]:
    """Printed functions whose large arrays are in a buffer, and each thread's bytes of that."""
    moved, offset = dict(bodies), 0

    def size_of(array: re.Match[str]) -> int:
        bits = {"bool": 8, "real": real_bits}.get(array[1]) or int(array[1][1:])
        return -(-int(array[3]) * bits // 64) * 8

    for head, body in bodies.items():
        capacity = _LOCAL_BYTES
        for array in sorted(_ARRAY.finditer(body), key=size_of):
            capacity -= size_of(array)
            if capacity < 0:
                temporary = f"  const Temporary<{array[1]}> {array[2]}(b, {offset});"
                moved[head] = moved[head].replace(array[0], temporary, 1)
                offset += size_of(array)
    return moved, offset


def plan_for(program: Program, agents: int, cuda: bool) -> Plan:
    plan = Plan(program.reset, stages.without_query(program.step))
    plan.launches = {"vg_step": [_STEP], "vg_reset": [_RESET]}
    if query := stages.query_of(program.step):
        plan.functions["env_state"], plan.global_state = query
        plan.launches["vg_state"] = [Launch("vg_state", "query_thread<env_state>")]
    if cuda and any(isinstance(statement, stages.EachAgent) for statement in plan.step):
        _stage(plan, agents)
    for position, method in enumerate(program.methods):
        name = method_name(position)
        plan.functions[f"env_{name}"] = method.body
        plan.launches[f"vg_{name}"] = [Launch(f"vg_{name}", f"method_thread<env_{name}>")]
        plan.scratch += [column for column in method.columns if column not in plan.scratch]
    return plan


def method_name(position: int) -> str:
    return f"method{position}"


def _stage(plan: Plan, agents: int) -> None:
    steps, resets = stages.split(plan.step, "step"), stages.split(plan.reset, "reset")
    queries = {name: stages.split(body, name)[0] for name, body in plan.functions.items()}
    plan.functions = {name: stage.body for name, stage in queries.items()}
    used = (m for stage in (*steps, *resets, *queries.values()) for m in ir.memories(stage.body))
    plan.scratch = list(dict.fromkeys(filter(stages.is_scratch, used)))
    plan.step, plan.reset, plan.is_staged = steps.pop().body, resets.pop(0).body, True

    def launch(stage: stages.Stage, thread: str) -> Launch:
        name = f"stage{len(plan.functions)}"
        plan.functions[f"env_{name}"] = stage.body
        return Launch(f"vg_{name}", f"{thread}<env_{name}>", stage.threads)

    before = [launch(steps[0], "first_step_stage"), *(launch(s, "step_stage") for s in steps[1:])]
    after = [launch(stage, "reset_stage") for stage in resets[:-1]]
    after += [launch(resets[-1], "last_reset_stage"), Launch("vg_finish", "finish_row", agents)]
    record = Launch(RECORD, "record_row", agents)
    plan.launches |= {"vg_step": [*before, _STEP, record, *after], "vg_reset": [_RESET, *after]}
