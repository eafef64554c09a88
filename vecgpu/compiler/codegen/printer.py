"""IR to C++. One text serves the CPU and CUDA; the runtime headers give it its meaning.

Nothing that a user wrote reaches the text that is compiled, except numbers.
"""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.codegen.straight import straightened
from vecgpu.compiler.ir import FLOAT32, FLOAT64, Atom, Memory, Var

_LABEL = re.compile(r" *(label\d+):;")

# Statements of an if-converted body that one call does.
Group = tuple[ir.Compute | ir.Store, ...]


def c_type(dtype: np.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(value: np.generic) -> str:
    item = value.item()
    if isinstance(item, bool):
        return str(item).lower()
    if isinstance(item, int):
        return f"{item % 2**64}ull" if abs(item) >= 2**31 else str(item)
    # As bits: NVRTC has no name for an infinity or a NaN.
    return item.hex() if np.isfinite(item) else f"bit_cast<f64>({np.float64(item).view('u8')}ull)"


def print_body(
    body: list[ir.Statement],
    buffers: Mapping[Memory, str],
    packs: int = 0,
    is_annotated: bool = False,
) -> str:
    """A function's body. It sees `b`, the buffers, and `i`, the (first) copy's index.

    An if-converted body is printed for a number of packs, their statements interleaved.
    """
    printer = _Printer(buffers, packs, is_annotated)
    printer.block(body if packs else straightened(body), 1)
    return "\n".join([*printer.declarations, *_without_idle_jumps(printer.lines)])


class _Printer:
    def __init__(self, buffers: Mapping[Memory, str], packs: int, is_annotated: bool) -> None:
        self._is_annotated = is_annotated
        self._origin: object = None
        self._buffers = buffers
        self._packs = packs
        self._pack = 0
        self._names: dict[object, str] = {}
        self.declarations: list[str] = []
        self.lines: list[str] = []

    def block(self, body: list[ir.Statement], depth: int) -> None:
        def line(text: str) -> None:
            self.lines.append("  " * depth + text)

        for statement in _in_groups(body) if self._packs else body:
            if self._is_annotated and not isinstance(statement, tuple | ir.Block | ir.Jump):
                self._annotate(statement, line)
            match statement:
                case tuple():
                    line(" ".join(self._group(statement) + ";" for _ in self._each_pack()))
                case ir.If() | ir.For():
                    line(self._header(statement) + " {")
                    self.block(statement.body, depth + 1)
                    line("}")
                case ir.Block():
                    self.block(statement.body, depth)
                    line(f"{self._label(statement)}:;")
                case ir.Loop():
                    line(f"{self._label(statement)}: {{")
                    self.block(statement.body, depth + 1)
                    line("}")
                case ir.Jump():
                    self.block(statement.body, depth)
                    line(f"goto {self._label(statement.destination)};")
                case _:
                    line(" ".join(self._simple(statement) + ";" for _ in self._each_pack()))

    def _annotate(self, statement: ir.Traced, line: Callable[[str], None]) -> None:
        origin = statement.origin
        if origin is not None and origin != self._origin:
            self._origin = origin
            text = linecache.getline(origin.file, origin.line).strip()
            comment = f"{os.path.basename(origin.file)}:{origin.line}: {text}"
            # It must stay one comment, which a backslash at its end would continue.
            line("// " + "".join(filter(str.isprintable, comment)).rstrip("\\ "))

    def _each_pack(self) -> Iterator[None]:
        for pack in range(max(self._packs, 1)):
            self._pack = pack
            yield

    def _own(self, name: str) -> str:
        """This pack's one of the function's arguments."""
        return f"{name}[{self._pack}]" if self._packs else name

    def _header(self, statement: ir.If | ir.For) -> str:
        if isinstance(statement, ir.If):
            tests = [f"any({self._atom(statement.condition)})" for _ in self._each_pack()]
            return f"if ({' | '.join(tests)})"
        index = self._atom(statement.index)
        return f"for ({index} = 0; {index} < {statement.count}; ++{index})"

    def _simple(self, statement: ir.Compute | ir.Draw | ir.Load | ir.Store | ir.Fault) -> str:
        if isinstance(statement, ir.Fault):
            return f"return {statement.code}"
        if isinstance(statement, ir.Store):
            return self._store(statement)
        if isinstance(statement, ir.Draw) and self._packs:
            return self._draw_in_lanes(statement)
        if isinstance(statement, ir.Load):
            value = f"convert<{_scalar_type(statement.target.dtype)}>({self._load(statement)})"
        elif isinstance(statement, ir.Draw):
            value = (
                f"{self._generator(statement.words)}.{statement.op}({self._list(statement.args)})"
            )
        elif statement.op == "copy":
            value = self._atom(statement.args[0])
        elif statement.op == "cast":
            value = f"convert<{_scalar_type(statement.target.dtype)}>({self._list(statement.args)})"
        else:
            value = f"op::{statement.op}({self._list(statement.args)})"
        return value if statement.target is None else f"{self._atom(statement.target)} = {value}"

    def _generator(self, words: ir.Words | None) -> str:
        if words is None:
            return "generator(b, i)"
        if words.memory.role == "table":
            return f"{words.kind}(b.{self._buffers[words.memory]})"
        first = ir.Load(Var(words.memory.dtype), words.memory, words.start)
        is_local = words.memory.role == "local"
        address = f"&{self._local(first)}" if is_local else f"{self._place(first)}.address"
        return f"{words.kind}({address})"

    def _draw_in_lanes(self, draw: ir.Draw) -> str:
        key = "draws", self._pack
        if key not in self._names:
            self._names[key] = f"draws{self._pack}"
            self.declarations.append(f"  Draws<Buffers> {self._names[key]}(b, {self._copy()});")
        if draw.target is None:
            return f"{self._names[key]}.{draw.op}({self._atom(draw.mask)})"
        one = f"[](Generator own, const auto... args) {{ return own.{draw.op}(args...); }}"
        each = f"{self._names[key]}.each<{_scalar_type(draw.target.dtype)}>"
        return f"{self._atom(draw.target)} = {each}({one}, {self._list((draw.mask, *draw.args))})"

    def _group(self, group: Group) -> str:
        if isinstance(group[0], ir.Compute):
            sine, cosine = cast(tuple[ir.Compute, ir.Compute], group)
            return f"op::sin_and_cos({self._list((*sine.args, sine.target, cosine.target))})"
        values = self._list(tuple(cast(ir.Store, store).value for store in group))
        return f"store_neighbours({self._place(group[0])}, {values})"

    def _load(self, load: ir.Load) -> str:
        if load.memory.role == "argument":
            return self._own(str(load.memory.key))
        if load.memory.role == "local":
            return self._local(load)
        if load.memory.role == "table":
            return f"look_up(b.{self._buffers[load.memory]}, {self._atom(load.index)})"
        return f"{self._place(load)}.{'load_lanes' if self._packs else 'load'}()"

    def _store(self, store: ir.Store) -> str:
        value = self._atom(store.value)
        if store.memory.role == "result":
            return f"{self._own('outcome')}.{store.memory.key} = {value}"
        if store.memory.role == "local":
            return f"{self._local(store)} = {value}"
        mask = f", {self._atom(store.mask)}" if isinstance(store.mask, Var) else ""
        return f"{self._place(store)}.store({value}{mask})"

    def _place(self, access: ir.Load | ir.Store) -> str:
        memory = access.memory
        layout = {"state": "state", "action": "action"}.get(memory.role, "output")
        index = self._atom(access.index) if isinstance(access.index, Var) else int(access.index)
        return f"{layout}<{memory.size}>(b, b.{self._buffers[memory]}, {self._copy()}, {index})"

    def _copy(self) -> str:
        return f"i + {self._pack} * kLanes" if self._pack else "i"

    def _local(self, access: ir.Load | ir.Store) -> str:
        memory = access.memory
        if memory not in self._names:
            name = self._names[memory] = f"a{len(self._names)}"
            self.declarations.append(f"  {_scalar_type(memory.dtype)} {name}[{memory.size}];")
        return f"{self._names[memory]}[{self._atom(access.index)}]"

    def _label(self, statement: ir.Block | ir.Loop) -> str:
        return self._names.setdefault(statement, f"label{len(self._names)}")

    def _list(self, atoms: tuple[Atom, ...]) -> str:
        return ", ".join(map(self._atom, atoms))

    def _atom(self, atom: Atom) -> str:
        scalar = _scalar_type(atom.dtype)
        kind = f"Pack<{scalar}>" if self._packs else scalar
        if not isinstance(atom, Var):
            return f"{kind}({literal(atom)})"
        key = atom, self._pack
        if key not in self._names:
            name = self._names[key] = f"v{len(self._names)}"
            self.declarations.append(f"  {kind} {name} = 0;")
        return self._names[key]


def _without_idle_jumps(lines: list[str]) -> list[str]:
    """Drop each `goto` that leads to the next line, and then the labels that nothing leads to."""
    kept: list[str] = []
    for line in lines:
        if kept and (label := _LABEL.fullmatch(line)) and kept[-1].strip() == f"goto {label[1]};":
            kept.pop()
        kept.append(line)
    used = set(re.findall(r"^ *goto (\w+);", "\n".join(kept), re.MULTILINE))
    return [line for line in kept if not (label := _LABEL.fullmatch(line)) or label[1] in used]


def _in_groups(body: list[ir.Statement]) -> Iterator[ir.Statement | Group]:
    """An angle's sine and cosine go together, as do up to four neighbouring float32 outputs."""
    at = 0
    while at < len(body):
        group: Group = ()
        match body[at : at + 4]:
            case [ir.Compute(op="sin") as sine, ir.Compute(op="cos") as cosine, *_]:
                group = (sine, cosine) if sine.args[0] is cosine.args[0] else ()
            case [ir.Store() as first, *_] as stores:
                group = tuple(_neighbours(first, stores))
        yield group if len(group) > 1 else body[at]
        at += max(len(group), 1)


def _neighbours(first: ir.Store, statements: list[ir.Statement]) -> Iterator[ir.Store]:
    memory = first.memory
    if memory.role not in ("observation", "info") or memory.dtype != FLOAT32:
        return
    for index, store in enumerate(statements, int(cast(np.int64, first.index))):
        if not isinstance(store, ir.Store) or isinstance(store.mask, Var):
            return
        if (store.memory, store.index) != (memory, np.int64(index)):
            return
        yield store


def _scalar_type(dtype: np.dtype[Any]) -> str:
    """`real` is float64, unless the precision is "float32"."""
    return "real" if dtype == FLOAT64 else c_type(dtype)
