"""A program's complete C++ text, and the arguments that its entry points take."""

from __future__ import annotations

import enum
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.compiler import Program, ir
from vecgpu.compiler.codegen.printer import c_type, literal, print_body
from vecgpu.compiler.codegen.simd import if_converted, packs_for
from vecgpu.compiler.codegen.usual import usual_step
from vecgpu.compiler.diagnostics import EndlessLoop
from vecgpu.compiler.env.info_objects import PRINTED
from vecgpu.compiler.env.interface import mask_for
from vecgpu.compiler.ir import BOOL, FLOAT32, FLOAT64, INT64, SMALL_ARRAY, UINT8, UINT64, Memory
from vecgpu.core.actions import bounds_of
from vecgpu.core.batch import leaves_of
from vecgpu.kernel.backend import distributions, rows
from vecgpu.kernel.backend.build import header
from vecgpu.kernel.backend.launches import Launch, Plan, method_name, plan_for, with_temporaries


class Code(enum.IntEnum):
    """Numbers that the host and the runtime headers share. The headers call them `kRunning`..."""

    RUNNING = 0
    ENDED = 1
    FROZEN = 2
    STARTING = 3
    NO_SEED = -1
    LISTED_SEEDS = -2
    SKIPPED = -3
    WAITING = 0xFFFFFC
    RESET_WAITING = 0xFFFFFD
    BAD_ACTION = 0xFFFFFE
    RESET_NEEDED = 0xFFFFFF


AUTORESET_CODES = {mode: code for code, mode in enumerate(AutoresetMode)}

STATUS = Memory("state", "status", UINT8)
ELAPSED = Memory("state", "elapsed", INT64)
GENERATORS = Memory("state", "generators", UINT64, (6,))

# Every launch's own arguments, before the env's columns.
SCALARS = (
    *("count", "pitch", "time_limit", "autoreset", "narrow_rewards", "entropy"),
    *("first_seed", "first_stream", "has_options"),
)
CPU_SCALARS = ("max_threads", "step_ns", "reset_ns", "state_ns", "first")
CPU_POINTERS = {"left": "u32*"}
CUDA_SCALARS = ("wide_actions", "threads", "graph")
CUDA_POINTERS = {
    "fault_claim": "u32*",
    "fault_record": "u64",
    "retired_graph": "i64*",
    "graph_record": "u64",
    "temporaries": "u8*",
}
POINTERS: dict[str, np.dtype[Any]] = {
    "status": UINT8,
    "elapsed": INT64,
    "generators": UINT64,
    "seeds": INT64,
    "rewards": FLOAT64,
    "terminations": BOOL,
    "truncations": BOOL,
    "final_mask": BOOL,
}
# The headers that come before the generated functions.
_CPU_PRELUDE = (
    *("system.h", "scalar.h", "pack.h", "access.h", "lanes.h"),
    *("functions.h", "buffers.h", "random.h"),
)
_CUDA_PRELUDE = "scalar.h", "functions.h", "buffers.h", "temporaries.h", "random.h"


@dataclass(frozen=True)
class Source:
    text: str
    # The generated functions, without the runtime.
    own_text: str
    arguments: tuple[str, ...]
    names: dict[Memory, str]
    # On CUDA: what each entry point launches, and what the launches leave each other.
    launches: dict[str, list[Launch]]
    scratch: list[Memory]
    # What each CUDA thread needs for its large temporary arrays.
    temporary_bytes: int
    # The column that a world's compiled `state` fills.
    global_state: Memory | None


def storage_dtype(memory: Memory, precision: str) -> np.dtype[Any]:
    is_narrowed = precision == "float32" and memory.role in ("state", "table")
    return FLOAT32 if is_narrowed and memory.dtype == FLOAT64 else memory.dtype


def generate(program: Program, precision: str, cuda: bool, is_annotated: bool = False) -> Source:
    agents = rows.agents_in(program.env.observation_space)
    plan = plan_for(program, agents, cuda)
    outputs = [*program.observations, *program.info_columns, *filter(None, [plan.global_state])]
    state = [*program.state_columns, *plan.scratch]
    columns = [*state, *program.tables, *program.actions, *outputs]
    names = {column: f"{column.role}{at}" for at, column in enumerate(columns)}

    types = dict.fromkeys((*SCALARS, *(CUDA_SCALARS if cuda else CPU_SCALARS)), "i64")
    types |= {name: f"{c_type(dtype)}*" for name, dtype in POINTERS.items()}
    types |= CUDA_POINTERS if cuda else CPU_POINTERS
    for column, name in names.items():
        prefixes = {"observation": ("", "final_", "last_"), "info": ("", "final_")}
        for prefix in prefixes.get(column.role, ("",)):
            types[prefix + name] = f"{c_type(storage_dtype(column, precision))}*"

    lanes = None if cuda or "step" in program.in_order else _in_lanes(plan)
    packs = 0 if lanes is None else packs_for(lanes)
    definitions = {
        "VG_REAL": "float" if precision == "float32" else "double",
        "VG_EXACT": int(precision == "exact"),
        "VG_PACKS": packs,
        "VG_LARGEST_SPLIT_COLUMN": "(1ll << 62)" if cuda else SMALL_ARRAY,
        "VG_ARGUMENTS(X)": " ".join(f"X({kind}, {name})" for name, kind in types.items()),
        "VG_HAS_STATE": int(plan.global_state is not None),
        "VG_STAGED": int(plan.is_staged),
        "VG_RESET_IN_ORDER": int("reset" in program.in_order),
        "VG_STEP_IN_ORDER": int("step" in program.in_order),
        **_row_macros(program, names, agents),
    } | ({"VG_CUDA": 1} if cuda else {})

    def printed(body: list[ir.Statement], then: str = "") -> str:
        return print_body(body, names, is_annotated=is_annotated) + f"\n  {then}return 0;"

    # On the CPU a copy, which no store of a byte can be suspected of changing.
    b = "const Buffers& b" if cuda else "const Buffers b"
    functions = {
        f"int env_reset({b}, i64 i, bool has_seed, i64 seed, bool has_options)": (
            printed(plan.reset, "b.status[i] = kStarting; " if plan.is_staged else "")
        ),
        f"int env_step({b}, i64 i, Outcome& outcome)": printed(plan.step),
        **{
            f"int {name}({b}, i64 i, i64 agent)": printed(body)
            for name, body in plan.functions.items()
        },
        "bool action_is_valid(const Buffers& b, i64 i)": _action_test(program, names),
        "bool is_endless(int code)": _endless_test(program),
    }
    if lanes is not None:
        head = (
            "void env_step_lanes(const Buffers& b, i64 i, const Mask* active, LaneOutcome* outcome)"
        )
        functions[head] = print_body(lanes, names, packs)
    temporary_bytes = 0
    if cuda:
        real_bits = 32 if precision == "float32" else 64
        functions, temporary_bytes = with_temporaries(functions, real_bits)
        definitions["VG_HAS_TEMPORARIES"] = int(temporary_bytes > 0)
    else:
        others = map(ir.local_bytes, plan.functions.values())
        episode = ir.local_bytes(plan.reset) + ir.local_bytes(plan.step)
        definitions["VG_STACK_BYTES"] = max([episode, *others])

    own_text = "\n".join(f"\nVG_INLINE {head} {{\n{body}\n}}" for head, body in functions.items())
    constants = {**Code.__members__, **{mode.name: code for mode, code in AUTORESET_CODES.items()}}
    constants["AGENTS"] = agents
    parts = [
        *(f"#define {name} {value}" for name, value in definitions.items()),
        *map(header, _CUDA_PRELUDE if cuda else _CPU_PRELUDE),
        distributions.text_for(program, names, cuda),
        "namespace vg {",
        *(f"constexpr int k{n.title().replace('_', '')} = {int(v)};" for n, v in constants.items()),
        own_text,
        "\n}  // namespace vg",
        *map(header, ["episode.h", *(["cuda.h"] if cuda else ["threads.h", "cpu.h"])]),
    ]
    if program.methods:
        parts.append(header("methods.h"))
        parts += (f"VG_METHOD({method_name(at)})" for at in range(len(program.methods)) if not cuda)
    if cuda:
        kernels = dict.fromkeys(itertools.chain(*plan.launches.values()))
        entries = (f"VG_KERNEL({name}, {thread}, {threads})" for name, thread, threads in kernels)
        parts += ["namespace vg {", *entries, "}  // namespace vg\n"]
    memory = plan.scratch, temporary_bytes, plan.global_state
    return Source("\n".join(parts), own_text, tuple(types), names, plan.launches, *memory)


def _in_lanes(plan: Plan) -> list[ir.Statement] | None:
    usual = usual_step(plan.reset, plan.step)
    return (usual and if_converted(usual)) or if_converted(plan.step)


def _row_macros(program: Program, names: dict[Memory, str], agents: int) -> dict[str, str]:
    """The columns of results, each with the size of a row and the agents that have one."""
    observed, infos = program.observations, program.info_columns
    members = dict.fromkeys([*observed, *infos], range(max(agents, 1)))
    space, outcomes = program.env.observation_space, 0
    printed: list[Memory] = []
    if isinstance(space, rows.RowSpace):
        members |= zip(observed, space.members, strict=True)
        outcomes = rows.ALIVE
        if space.has_infos_by_agent:
            for path, values in program.info.items():
                own = [mask_for(path), *filter(None, [values])]
                agent = path[0] if isinstance(path[0], int) else 0
                members |= dict.fromkeys(own, range(agent, agent + 1))
                printed += own if path[0] == PRINTED else []
            infos = [column for column in infos if column not in printed]
        else:  # the masks that count are among the values
            infos = list(filter(None, program.info.values()))

    def listed(columns: list[Memory]) -> str:
        spans = ((names[column], column.size, members[column]) for column in columns)
        return " ".join(f"X({name}, {n // len(m)}, {m.start}, {len(m)})" for name, n, m in spans)

    return {
        "VG_OUTCOMES(X)": listed(observed[:outcomes]),
        "VG_OBSERVATIONS(X)": listed(observed[outcomes:]),
        "VG_INFOS(X)": listed(infos),
        "VG_WORLD_INFOS(X)": listed(printed),
        "VG_ENDED": names[observed[rows.ENDED]] if agents else "final_mask",
    }


def _action_test(program: Program, names: dict[Memory, str]) -> str:
    lines = ["  bool valid = true;"]
    space = program.env.action_space
    for at, (leaf, column) in enumerate(zip(leaves_of(space), program.actions, strict=True)):
        excuse = ""
        if isinstance(space, rows.RowSpace):
            members, last = space.members[at], names[program.observations[rows.ALIVE]]
            agent = f"{members.start} + k / {column.size // len(members)}"
            excuse = f" || !b.last_{last}[i * kAgents + {agent}]"
            if space.can_pause:
                excuse += f" || action<1>(b, b.{names[program.actions[-1]]}, i, 0).load()"
        low, high = (bound.astype(leaf.dtype).flat for bound in bounds_of(leaf))
        start = 0
        for bounds, run in itertools.groupby(zip(low, high, strict=True)):
            end = start + len(list(run))
            limits = ", ".join(f"{c_type(leaf.dtype)}({literal(bound)})" for bound in bounds)
            test = f"action<{column.size}>(b, b.{names[column]}, i, k).within({limits})"
            lines.append(f"  for (i64 k = {start}; k < {end}; ++k) valid &= {test}{excuse};")
            start = end
    return "\n".join([*lines, "  return valid;"])


def _endless_test(program: Program) -> str:
    codes = [code for code, site in enumerate(program.faults, 1) if site.kind is EndlessLoop]
    return "  return " + " || ".join([*(f"code == {code}" for code in codes), "false"]) + ";"
