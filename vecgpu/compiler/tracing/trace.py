"""One pass over `reset` or `step`: the state along the current path, and how paths fork."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import NamedTuple, NoReturn, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import (
    FaultSite,
    TooLarge,
    Unsupported,
    UnsupportedAlias,
    for_objects,
)
from vecgpu.compiler.ir import Atom, Var
from vecgpu.compiler.ir.builder import Builder
from vecgpu.compiler.tracing.captures import BecomesState, Captures
from vecgpu.compiler.tracing.origins import Origins
from vecgpu.compiler.tracing.special_methods import guard_reads
from vecgpu.compiler.values import boxes
from vecgpu.compiler.values.flow import Edge, Flow
from vecgpu.compiler.values.heap import TracedObjects
from vecgpu.compiler.values.kinds import (
    ROW_OWNER,
    Buffer,
    Cell,
    Contents,
    Dict,
    Entries,
    Instance,
    Items,
    Keywords,
    List,
    Number,
    Packed,
    Raised,
    Set,
    Union,
    Unusable,
    Value,
    Watcher,
)
from vecgpu.compiler.values.signatures import cases_of, cell_of, cells_in, children, signature
from vecgpu.compiler.values.structure import Signature
from vecgpu.introspect.code import Location, Stack

T = TypeVar("T")
NewCell = TypeVar("NewCell", bound=Cell)

MAX_UNROLLED = 50_000
MAX_CASES = 4096

Case = tuple[Callable[[], Atom], Callable[[], Value]]
# What an `except` clause names.
Caught: TypeAlias = type[BaseException] | tuple["Caught", ...]
# See joins.py, which is built on the trace.
Join = Callable[["Trace", list[Edge]], tuple[Flow, Value]]


class Unreachable(Exception):
    """The current path has jumped or faulted, so nothing more runs on it."""


@dataclass(eq=False)
class Label:
    destination: ir.Block | ir.Loop
    edges: list[Edge] = field(default_factory=list)


class Iterating(NamedTuple):
    """The iterator whose own code is running, and how many handlers are outside it."""

    is_generator: bool
    handlers: int


class Interpreter(Protocol):
    """Traces calls. It is built on every other stage, so they reach it through the trace."""

    def call(self, trace: Trace, callee: Value, args: list[Value], kwargs: Keywords) -> Value: ...

    def inline(
        self, trace: Trace, function: FunctionType, args: list[Value], kwargs: Keywords
    ) -> Value: ...


@contextmanager
def temporarily(holder: object, **attributes: object) -> Iterator[None]:
    """Set attributes within a block, which a jump may well leave by an exception."""
    outer = {name: getattr(holder, name) for name in attributes}
    vars(holder).update(attributes)
    try:
        yield
    finally:
        vars(holder).update(outer)


class Trace(Builder):
    def __init__(
        self, captures: Captures, faults: dict[FaultSite, int], interpreter: Interpreter, join: Join
    ) -> None:
        super().__init__()
        self.call = partial(interpreter.call, self)
        self.inline = partial(interpreter.inline, self)
        self._join = partial(join, self)
        self.captures = captures
        self.faults = faults
        self.flow = Flow()
        self.stack = captures.stack
        # The classes that each open `try` catches, and where to.
        self.handlers: list[tuple[Caught, Label]] = []
        # This decides what becomes of a `StopIteration`.
        self.iterating: Iterating | None = None
        # Whether `hash` may be called, and whether a key is being added. See hashing.py.
        self.is_hashing = self.is_admitting = False
        self.open_labels: list[Label] = []
        self.raised: list[FaultSite] = []
        self.mutated: set[Cell] = set()
        self.last_change: dict[Hashable, Stack] = {}
        # Attributes that were read where they may not be set. One that is never set is a typo.
        self.unset_reads: dict[str, Stack] = {}
        self.statements_run = 0
        # How many copies of the present line the unrolled loops around it make.
        self.unrolled = 1
        self.loop_depth = 0
        # The conditions that the user's code has tested.
        self.tested: set[Atom] = set()
        # The generator to draw from, if it is not the env's own, and the variables that hold it.
        self.stream: tuple[Cell, tuple[Var, ...]] | None = None
        # The same for one that is in memory.
        self.words: ir.Words | None = None
        # Set only if some state may have a second name.
        self.origins: Origins | None = None
        # The signatures of the objects from before the call that rows were given copies of.
        self.constants_in_rows: set[Signature] = set()
        self.objects = TracedObjects()
        # The facts that follow from a condition's having a value. See joins.py.
        self.implied: dict[tuple[Var, bool], dict[Var, bool]] = {}
        # Each other kind of `Unsupported` becomes an exit. These are for the code around to handle.
        self.handled: Caught = Unsupported
        # The lines that this call has printed, if the kernel buffers them.
        self.printed: List | None = None
        # Counted at run time, so that an endless loop is a fault.
        self.while_rounds = self.copy(np.int64(0))

    def emit(self, statement: ir.Statement) -> None:
        if self.stream and isinstance(statement, ir.Draw):
            exchange = partial(ir.Draw, None, "exchange", self.stream[1])
            for part in (exchange(), statement, exchange()):
                super().emit(part)
        else:
            super().emit(statement)

    def count_statement(self) -> None:
        self.statements_run += 1
        if self.statements_run > MAX_UNROLLED:
            raise TooLarge(f"Unrolled, the code exceeds the limit of {MAX_UNROLLED:,} statements")

    @contextmanager
    def standing_at(self, stack: list[Location]) -> Iterator[None]:
        """Report any fault or unsupported code within as coming from these calls."""
        outer, self.stack[:] = self.stack[:], stack
        try:
            yield
        except Unsupported as unsupported:
            unsupported.stack = unsupported.stack or tuple(self.stack)
            raise
        finally:
            self.stack[:] = outer

    def at_line(self, line: int) -> AbstractContextManager[None]:
        *callers, here = self.stack
        stack = [*callers, Location(here.file, line, here.function)]
        if why := self.captures.exit_lines.get((here.file, line)):
            with self.standing_at(stack):
                self.exit(Unsupported(why.reason, why.fix))
        return self.standing_at(stack)

    # Exits

    def or_exit(self, compile_it: Callable[[], T]) -> T:
        """If some code turns out to be unsupported, an exit takes its place."""
        if self.handled is Unsupported:
            return compile_it()
        mark, relied_on = self.mark(), self.captures.mark()
        edges = [(label, len(label.edges)) for label in self.open_labels]
        try:
            return compile_it()
        except Unsupported as unsupported:
            if isinstance(unsupported, self.handled):
                raise
            self.rewind(mark)
            self.captures.rewind(relied_on)
            for label, count in edges:
                del label.edges[count:]
            self.exit(unsupported)

    def exit(self, why: Unsupported) -> NoReturn:
        """Leave this copy's call to Python."""
        stack = why.stack or tuple(self.stack)
        self._stop(FaultSite(Unsupported, why.reason, stack, fix=why.fix))

    def handling(self, kind: type[Unsupported] = Unsupported) -> AbstractContextManager[None]:
        """For code that has another way to try, so that this kind must not become an exit."""
        is_all = Unsupported in (kind, self.handled)
        return temporarily(self, handled=Unsupported if is_all else (kind, self.handled))

    # Paths

    def known(self, condition: Atom) -> bool | None:
        """The condition's value, if this path has settled it."""
        if not isinstance(condition, Var):
            return bool(condition)
        if condition in self.negations:
            opposite = self.known(self.negations[condition])
            return None if opposite is None else not opposite
        return self.flow.facts.get(condition)

    def assume(self, condition: Var, truth: bool) -> None:
        if condition in self.negations:
            self.assume(self.negations[condition], not truth)
        self.flow.facts[condition] = truth
        self.flow.facts.update(self.implied.get((condition, truth), {}))

    def region(self, body: Callable[[Label], Value]) -> Value:
        """Run `body`, then continue from wherever it ends or jumps to the label that it gets."""
        label = Label(ir.Block())
        self.emit(label.destination)
        self.open_labels.append(label)
        try:
            with self.inside(label.destination.body):
                self.jump(label, body(label))
        except Unreachable:
            pass
        finally:
            self.open_labels.pop()
        if not label.edges:
            raise Unreachable
        self.flow, value = self._join(label.edges)
        return value

    def jump(self, label: Label, value: Value = None) -> NoReturn:
        statement = ir.Jump(label.destination)
        self.emit(statement)
        label.edges.append(Edge(statement.body, self.flow, value))
        raise Unreachable

    def leave_if(self, condition: Atom, leave: Callable[[], NoReturn]) -> None:
        """Fork a path that ends in `leave`; the current one goes on with the condition false."""
        known = self.known(condition)
        if known:
            leave()
        if known is False:
            return
        assert isinstance(condition, Var)
        statement = ir.If(condition)
        self.emit(statement)
        staying, self.flow = self.flow, self.flow.copy()
        self.assume(condition, True)
        try:
            with self.inside(statement.body):
                leave()
        except Unreachable:
            self.flow = staying
            self.assume(condition, False)

    def switch(self, cases: Iterable[Case], otherwise: Callable[[], Value]) -> Value:
        """The value of the first case whose condition holds."""
        if isinstance(cases, Sized) and len(cases) > MAX_CASES:
            raise TooLarge(f"This chooses among more than the limit of {MAX_CASES:,} values")

        def body(label: Label) -> Value:
            def take(action: Callable[[], Value]) -> NoReturn:
                self.jump(label, self.or_exit(action))

            for condition, action in cases:
                self.leave_if(condition(), partial(take, action))
            return self.or_exit(otherwise)

        return self.region(body)

    def branch(
        self, condition: Atom, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        known = self.known(condition)
        if known is not None:
            return then() if known else otherwise()
        return self.switch([(lambda: condition, then)], otherwise)

    def narrowed(self, value: Value) -> Value:
        """A union without the cases that this path has ruled out."""
        if not isinstance(value, Union):
            return value
        possible = [case for case in value.cases if self.known(case[0]) is not False]
        for guard, case in possible:
            if self.known(guard) or len(possible) == 1:
                return case
        return Union(tuple(possible)) if 0 < len(possible) < len(value.cases) else value

    def dispatch(self, function: Callable[..., Value], *args: Value) -> Value:
        """Call `function` once for each combination of types that its arguments can have."""
        args = tuple(map(self.narrowed, args))
        for position, arg in enumerate(args):
            if isinstance(arg, Unusable):
                raise arg.error()
            if isinstance(arg, Union):
                return self._fork(function, args, position, arg)
        return function(*args)

    def _fork(
        self, function: Callable[..., Value], args: tuple[Value, ...], at: int, union: Union
    ) -> Value:
        def take(chosen: int) -> Value:
            for index, (guard, _) in enumerate(union.cases):
                self.assume(guard, index == chosen)
            return self.dispatch(function, *args[:at], union.cases[chosen][1], *args[at + 1 :])

        def guard_of(index: int) -> Atom:
            return union.cases[index][0]

        last = len(union.cases) - 1
        earlier = [(partial(guard_of, index), partial(take, index)) for index in range(last)]
        return self.switch(earlier, partial(take, last))

    # Exceptions

    def throw(self, kind: type[BaseException], message: str) -> NoReturn:
        """Raise what Python would raise here."""
        if self.iterating and issubclass(kind, StopIteration):
            inner = tuple(caught for caught, _ in self.handlers[self.iterating.handlers :])
            if not issubclass(kind, inner):
                if not self.iterating.is_generator:
                    reason = "A `StopIteration` here would quietly end `map` or `filter`"
                    raise Unsupported(reason, "Use a comprehension")
                kind, message = RuntimeError, "generator raised StopIteration"
        for caught, label in reversed(self.handlers):
            if issubclass(kind, caught):
                self.jump(label, Raised(kind, message))
        self.fault(kind, message, is_certain=True)

    def fault(
        self, kind: type[BaseException], message: str, is_certain: bool = False, attribute: str = ""
    ) -> NoReturn:
        """Stop the copy. Python might have gone on, so the env's handlers do not see it."""
        self._stop(FaultSite(kind, message, tuple(self.stack), is_certain, attribute))

    def _stop(self, site: FaultSite) -> NoReturn:
        self.raised.append(site)
        self.emit(ir.Fault(self.faults.setdefault(site, len(self.faults) + 1)))
        raise Unreachable

    def diverting(self, kinds: Caught, label: Label) -> AbstractContextManager[None]:
        """Within this, an exception of these classes is a jump to the label."""
        return temporarily(self, handlers=[*self.handlers, (kinds, label)])

    def catching(
        self, kind: type[BaseException], body: Callable[[], Value], instead: Callable[[], Value]
    ) -> Value:
        def guarded(finished: Label, thrown: Label) -> None:
            with self.diverting(kind, thrown):
                self.jump(finished, body())

        def both(finished: Label) -> Value:
            self.region(partial(guarded, finished))
            return instead()

        return self.region(both)

    def throw_if(self, condition: Atom, kind: type[BaseException], message: str) -> None:
        self.leave_if(condition, lambda: self.throw(kind, message))

    def fault_if(self, condition: Atom, kind: type[BaseException], message: str) -> None:
        self.leave_if(condition, lambda: self.fault(kind, message))

    def python(self, function: Callable[..., T], *args: object, **kwargs: object) -> T:
        """Call a pure function now. What it raises, the kernel raises."""
        guard_reads(self.captures, (*args, *kwargs.values()))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return function(*args, **kwargs)
        except Exception as error:
            kind, message = type(error), str(error)
        self.throw(kind, message)

    # Cells

    def new(self, cell: NewCell, contents: Value) -> NewCell:
        self.flow.slots[cell] = contents
        return cell

    def new_list(self, items: Iterable[Value]) -> List:
        return self.new(List(), tuple(items))

    def new_dict(self, entries: dict[Hashable, Value]) -> Dict:
        return self.new(Dict(), Entries.of(entries))

    def check_fresh(self, cell: Cell) -> None:
        if cell in self.flow.invalidated:
            alias = UnsupportedAlias(self.flow.invalidated[cell])
            why = boxes.for_item(alias, cell, self.flow, self.captures.heap.boxed)
            raise for_objects(why, self._copied_around(cell))

    def _copied_around(self, cell: Cell) -> list[type]:
        """The classes of the objects that are or hold a cell, and may be copies of others."""
        copies = [x for x in self.flow.slots if isinstance(x, Instance) and x.may_alias]
        around = (x for x in copies if cell in cells_in(x, self.flow))
        return self.captures.heap.as_values(around, is_needed=True)

    @overload
    def contents(self, cell: List | Set) -> Items | Union: ...
    @overload
    def contents(self, cell: Dict) -> Entries | Packed | Union: ...
    @overload
    def contents(self, cell: Instance) -> Entries | Union: ...
    @overload
    def contents(self, cell: Buffer) -> tuple[Number, ...]: ...
    @overload
    def contents(self, cell: Cell) -> Contents | Union: ...
    def contents(self, cell: Cell) -> Value:
        """What a cell holds on this path. `dispatch` takes a union apart."""
        self.check_fresh(cell)
        return self.narrowed(self.flow.contents(cell))

    def will_write(self, cell: Cell) -> None:
        self.check_fresh(cell)
        for watcher in [x for x in cell.may_alias if isinstance(x, Watcher)]:
            watcher.before_write(cell)
        for target in (cell, *cell.may_alias):
            if target.owner and target.owner.attribute:
                raise BecomesState([target.owner.attribute], tuple(self.stack))
            if target.owner:
                why = Unsupported(
                    f"This may write in place to {target.owner.description}, "
                    "and so to more than this copy's own state",
                    "Write to a `.copy()` of it",
                )
                if target.owner == ROW_OWNER and not self._copied_around(cell):
                    why = boxes.for_item(why, cell, self.flow, self.captures.heap.boxed)
                raise for_objects(why, () if target.owner.shared else self._copied_around(cell))
        self.mutated.add(cell)
        self.last_change[cell] = tuple(self.stack)
        self.flow.invalidated.update(dict.fromkeys(cell.may_alias, self.last_change[cell]))

    def note_row(self, item: Value) -> None:
        """A row keeps an item's numbers, but not which object it is."""
        for _, case in cases_of(item, self.flow):
            if (cell := cell_of(case)) and any(
                x.owner and x.owner != ROW_OWNER for x in (cell, *cell.may_alias)
            ):
                self.constants_in_rows.add(signature(case))
            for part in children(case, self.flow):
                self.note_row(part)

    def set_contents(self, cell: Cell, contents: Value) -> None:
        self.will_write(cell)
        self.flow.slots[cell] = contents
        if cell.after_write:
            cell.after_write()
