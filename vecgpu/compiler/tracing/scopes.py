"""Names: locals, enclosing functions, globals and builtins."""

from __future__ import annotations

import ast
import builtins
import importlib.util
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType, ModuleType

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.tracing.trace import Label, Trace
from vecgpu.compiler.values.flow import Namespace
from vecgpu.compiler.values.kinds import Symbolic, Union, Value
from vecgpu.compiler.values.source import Definition
from vecgpu.introspect import lookups
from vecgpu.introspect.code import is_library
from vecgpu.introspect.plain import MISSING

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_EMPTY_CELL = CellType()


class Scope(Namespace):
    """One inlined call, or one comprehension within it."""

    def __init__(self, function: FunctionType, names: set[str], parent: Scope | None) -> None:
        super().__init__()
        self.function = function
        self.names = names
        self.parent = parent
        self.receiver: Value = parent.receiver if parent else None
        self.is_captured = False
        self.exit: Label | None = None
        # Where `break` and `continue` go.
        self.loop: tuple[Label, ...] = ()
        # The exception of the innermost open `except` block.
        self.handling: Value = None

    def holder_of(self, name: str) -> Scope | None:
        """This scope, or the nearest around it, that has the name as a local."""
        return self if name in self.names else self.parent and self.parent.holder_of(name)

    def capture(self) -> None:
        """Keep the names in reach for code that may run after the scope has ended."""
        self.is_captured = True
        if self.parent:
            self.parent.capture()

    def close(self, trace: Trace) -> None:
        """Forget the locals, so that joins do not carry them."""
        if not self.is_captured:
            for name in self.names:
                trace.flow.slots.pop((self, name), None)


@dataclass(frozen=True, eq=False)
class Closure(Symbolic):
    """A function defined within compiled code."""

    definition: Definition
    scope: Scope
    defaults: dict[str, Value]


def assigned_names(nodes: list[ast.AST]) -> set[str]:
    """The locals that these nodes make. As in Python, it does not matter which of them run."""
    names, declared = set(), set()
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.MatchAs) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(node.names)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        if not isinstance(node, Definition | Comprehension):
            nodes += ast.iter_child_nodes(node)
    return names - declared


def store_name(trace: Trace, scope: Scope, name: str, value: Value) -> None:
    holder = scope.holder_of(name)
    if holder is None:
        raise shared_name(name)
    trace.flow.slots[holder, name] = value


def shared_name(name: str) -> Unsupported:
    return Unsupported(
        f"`{name}` is not one copy's own state", "Keep it in an attribute of the env"
    )


def load_name(trace: Trace, scope: Scope, name: str) -> Value:
    if holder := scope.holder_of(name):
        value = trace.flow.slots.get((holder, name), MISSING)
        message = f"local variable '{name}' is read before it is assigned"
        return when_set(trace, value, lambda: trace.throw(UnboundLocalError, message))

    function, captures = scope.function, trace.captures
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name in cells and cells[name] != _EMPTY_CELL:
        return captures.read(getattr, cells[name], "cell_contents", f"`{name}`")
    if name not in cells and name in function.__globals__:
        return captures.read(operator.getitem, function.__globals__, name, f"the global `{name}`")
    if name not in cells and hasattr(builtins, name):
        captures.guard_builtin(function.__globals__, name)
        value = getattr(builtins, name)
        is_pythons = getattr(value, "__module__", None) == "builtins" or value is NotImplemented
        return value if is_pythons else captures.read(getattr, builtins, name, f"`{name}`")
    raise Unsupported(f"The name `{name}` is not defined", "Check its spelling")


def run_import(trace: Trace, scope: Scope, node: ast.Import | ast.ImportFrom) -> None:
    """Running a module for the first time may do anything, so a user's must be loaded already."""

    def module(name: str) -> ModuleType:
        lookups.note_import(name)
        if name not in sys.modules and not is_library(name):
            raise Unsupported(f"`{name}` is not imported yet", "Import it at the top of the file")
        imported: ModuleType = trace.python(importlib.import_module, name)
        return imported

    for alias in node.names:
        name = alias.asname or alias.name.partition(".")[0]
        if isinstance(node, ast.Import):
            module(alias.name)
            store_name(trace, scope, name, module(alias.name if alias.asname else name))
            continue
        relative = "." * node.level + (node.module or "")
        package = scope.function.__globals__.get("__package__")
        source = module(trace.python(importlib.util.resolve_name, relative, package))
        if not hasattr(source, alias.name):
            module(f"{source.__name__}.{alias.name}")
        lookups.note_member(source, alias.name)
        store_name(trace, scope, name, trace.captures.member(source, alias.name))


def when_set(trace: Trace, value: Value, otherwise: Callable[[], Value]) -> Value:
    """A slot's value, or `otherwise()` where it is not set."""
    value = trace.narrowed(value)
    if not isinstance(value, Union):
        return otherwise() if value is MISSING else value
    for guard, case in value.cases:
        if case is MISSING:
            return trace.branch(guard, otherwise, lambda: trace.narrowed(value))
    return value
