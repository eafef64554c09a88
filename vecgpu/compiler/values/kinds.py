"""What an expression evaluates to at compile time.

A value is a plain Python object if it is known and immutable, a plain tuple of values, or an
instance of a class below. Lists, dicts and arrays are cells, so that aliases stay exact.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, MutableSet
from dataclasses import dataclass, field
from types import EllipsisType, ModuleType, UnionType
from typing import Any, NewType, TypeAlias, overload

import numpy as np
from typing_extensions import TypeIs

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.ir import Atom, Memory, Var
from vecgpu.compiler.values.registry import Entry
from vecgpu.compiler.values.structure import RowBuffer, Signature
from vecgpu.introspect.plain import GENERATOR, ComparedByValue, Dropped, Marker

Shape = tuple[int, ...]

PYTHON_NUMBERS = frozenset({bool, int, float})
_NUMPY_KINDS = frozenset(np.dtype(code).type for code in "?bhilqBHILQfd")

# Orders the creation of cells, scopes and paths, and numbers local memories.
clock = itertools.count()


class Symbolic:
    """A value that is not simply the Python object that it stands for."""


@dataclass(frozen=True)
class Scalar(Symbolic, ComparedByValue):
    """A run-time number. `kind` is its Python type: `float`, `np.float32` and so on."""

    var: Var
    kind: type


@dataclass(frozen=True, eq=False)
class Union(Symbolic):
    """A value whose type is decided at run time. Exactly one guard is true."""

    cases: tuple[tuple[Var, Value], ...]


@dataclass(frozen=True)
class Unusable(Symbolic, ComparedByValue):
    """A value that a kernel cannot represent, which matters only if it is used."""

    reason: str

    def error(self) -> Unsupported:
        return Unsupported(self.reason)


@dataclass(frozen=True)
class Text(Unusable):
    """A string with run-time parts: good for an error message or a dropped `print`."""

    template: str


@dataclass(frozen=True)
class Numeral(Symbolic):
    """`str` of a run-time integer. It can be kept in state, but is otherwise like `Text`."""

    value: Integer


@dataclass(frozen=True)
class Raised(Symbolic):
    """An exception object."""

    kind: type[BaseException]
    message: str


@dataclass(frozen=True)
class Owner:
    """How the code reached an object that existed before the call.

    `attribute` is set if only that attribute of the env leads to it, and `shared` if the
    caller can reach it too.
    """

    description: str
    attribute: str | None = None
    shared: bool = False


ROW_OWNER = Owner("an item of a container whose length varies")


@dataclass(frozen=True)
class Origin:
    """The object that a cell is a copy of. See origins.py."""

    number: Atom
    # The array's offset and strides in that object, if it may be less than all of it.
    view: tuple[Atom, ...]
    # Where the array is in its own buffer.
    start: int | Var
    shape: Shape


@dataclass(eq=False, kw_only=True)
class Cell(Symbolic):
    """A mutable object. Its contents are in the trace's flow, or `initial` if it has an owner.

    Where paths join with different cells, they are copied into a new one, which may alias them.
    Writing a cell invalidates those that it may alias, and reading those is then unsupported.
    """

    owner: Owner | None = None
    initial: Value = None
    origin: Origin | None = None
    may_alias: MutableSet[Cell] = field(default_factory=set, repr=False)
    # Set by a `Watcher`, and called once the contents have changed.
    after_write: Callable[[], None] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.born = -1 if self.owner else next(clock)


class Watcher(Cell):
    """Is told what becomes of the cells that may alias it. State does not remember it."""

    def __post_init__(self) -> None:
        self.born = 0

    def before_write(self, cell: Cell) -> None:
        raise NotImplementedError

    def before_copying(self) -> None:
        """Such a cell is about to be copied into a row."""
        raise NotImplementedError

    def check_state(self, cells: Collection[Cell], rows: Collection[Signature]) -> None:
        """A call leaves these cells in the state, which has these signatures in its rows."""
        raise NotImplementedError


class Container(Cell):
    """A cell whose contents are other values. `kind` is its Python type."""

    kind: type
    # A proved bound on its length, while a comprehension fills it.
    limit = math.inf


class List(Container):
    """Contents: a tuple, a union of tuples, or `Packed`."""

    kind: type = list


@dataclass(eq=False)
class Deque(List):
    kind = deque
    maxlen: int | None = None


class Set(Container):
    """Contents: as a list's, in an order that need not be Python's."""

    kind = set


@dataclass(eq=False)
class Dict(Container):
    """A `dict` or an `OrderedDict`. Contents: `Entries`, or `Packed` pairs."""

    kind: type = dict


@dataclass(eq=False)
class DefaultDict(Dict):
    """A `defaultdict` whose factory is a class; a `Counter` if it has none."""

    kind: type = field(init=False)
    default_factory: type | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kind = Counter if self.default_factory is None else defaultdict


@dataclass(eq=False)
class Instance(Container):
    """An object that is just its fields. Contents: `Entries`."""

    kind: type
    # The fields that its hash was taken from, when it became a key.
    hashed_fields: set[str] = field(default_factory=set, repr=False)


@dataclass
class Snapshot:
    """The plain counterpart of an `Instance`, on its way into or out of state."""

    cls: type
    fields: dict[str, Any]
    # Of a generator. Its count is kept in Python, and lasts as long as that very object.
    has_spawned: bool = False


class Cycle:
    """In a `Snapshot`, it stands for an object that leads back to itself. No layout takes it."""


@dataclass(frozen=True)
class Ref(Symbolic, ComparedByValue):
    """An object whose fields are in the copy's arena for its class. See heap.py."""

    cls: type
    handle: Var


@dataclass(eq=False)
class Referent:
    """The plain counterpart of a `Ref`, on its way into state. It gets its handle there."""

    cls: type
    fields: dict[str, Any]
    handle: int = 0


@dataclass(frozen=True)
class Handle:
    """The same, on its way out. `cls` may be only the first base of its class."""

    cls: type
    handle: int


@dataclass(frozen=True)
class OwnedObject(Symbolic, ComparedByValue):
    """An object that keeps its place from call to call. Its attributes are state by name."""

    path: str
    cls: type


class UnknownLength(NotConstant):
    """Tracing can go on only once it has forked on this list's length."""

    def __init__(self, cell: Cell) -> None:
        super().__init__("This list's length is not known at compile time", "Use a `for` loop")
        self.cell = cell


@dataclass(frozen=True, eq=False)
class Entries(Symbolic):
    """The contents of a dict whose keys are known, or an object's fields."""

    keys: tuple[Value, ...]
    values: tuple[Value, ...]

    @classmethod
    def of(cls, mapping: Mapping[Any, Value]) -> Entries:
        return cls(tuple(mapping), tuple(mapping.values()))

    def as_dict(self) -> dict[Any, Value]:
        return dict(zip(self.keys, map(forced, self.values), strict=True))


@dataclass(frozen=True, eq=False)
class Packed(Symbolic):
    """A container's items as rows of a buffer, from `start` on. `length` is at most `bound`."""

    row_buffer: RowBuffer
    length: Atom
    bound: float
    start: Var | int = 0


@dataclass(eq=False)
class Buffer(Cell):
    """An array's elements: a tuple of contents if small, otherwise in `memory`."""

    dtype: np.dtype[Any]
    size: int
    memory: Memory | None = None


@dataclass(frozen=True)
class Array(Symbolic, ComparedByValue):
    """A view of a buffer. Strides and offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int | Var = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        steps = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(length <= 1 or found == dense for length, found, dense in steps)

    @property
    def is_view(self) -> bool:
        """Whether this may be anything but all of a Python array, in C order."""
        origin = self.buffer.origin
        size = math.prod(origin.shape) if origin else self.buffer.size
        return bool(origin and origin.view) or not self.contiguous or self.size != size


@dataclass(frozen=True, eq=False)
class Bounded(Symbolic):
    """An array whose shape is decided at run time. Only that part of `capacity` is valid.

    A window is a slice of fixed width, so it is short only where it passes an end of its array.
    """

    capacity: Array
    lengths: tuple[int | Var, ...]
    is_window: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.capacity.dtype


@dataclass(frozen=True)
class Span(Symbolic):
    """A slice with a bound that is decided at run time."""

    start: Integer | None
    stop: Integer | None
    step: int | None


@dataclass(frozen=True)
class Sequence(Symbolic):
    """Something to iterate over, such as a run-time `range`. `item` takes a Python `int`."""

    length: Integer
    item: Callable[[Integer], Value]
    # Raises `Unsupported` if the container has been resized since `length` was taken.
    verify: Callable[[], object] = lambda: None
    # In its place, for a container that may be resized: whether it still has this item.
    has: Callable[[Integer], Atom] | None = None
    # A proved bound on a run-time length.
    bound: float = math.inf
    # Whether its items lead to a few owned objects, one each.
    is_few_objects: bool = False


class Range(Sequence):
    """A `range` with a bound that is decided at run time."""


@dataclass(frozen=True, eq=False)
class Stream(Symbolic):
    """Items that come one after another, as from a generator. See `iteration.each`."""

    run: Callable[[Callable[[Value], None], Any], None]


@dataclass(eq=False)
class Iterator(Cell):
    """The result of `zip` and its like. It is invalidated once consumed."""

    sequence: Sequence | Stream


@dataclass(frozen=True, eq=False)
class Lazy(Symbolic):
    """An item of a captured container, looked at only if the code uses it."""

    get: Callable[[], Value]


@dataclass(frozen=True, eq=False)
class Method(Symbolic):
    function: Value
    receiver: Value


# A mutable object from before the call that stands for itself, such as a module or a config.
Captured = NewType("Captured", object)
KnownNumber: TypeAlias = bool | int | float | np.number[Any] | np.bool_
# Known and immutable.
Constant: TypeAlias = (
    KnownNumber | str | bytes | range | slice | frozenset["Value"] | enum.Enum | Dropped
    | type | UnionType | np.dtype[Any] | EllipsisType | None
)  # fmt: skip
Function: TypeAlias = Callable[..., object] | Entry
PythonObject: TypeAlias = Captured | ModuleType | np.ndarray[Any, Any]
Value: TypeAlias = Symbolic | Constant | tuple["Value", ...] | Function | PythonObject
Keywords: TypeAlias = dict[str, Value]

# An object of a Python class, whose fields compiled code can write.
Object: TypeAlias = Instance | OwnedObject | Ref
Number: TypeAlias = KnownNumber | Scalar
# A Python `int`, such as a length or an index.
Integer: TypeAlias = int | Scalar
# What a list, deque or set holds on one path; and what any container does.
Items: TypeAlias = tuple[Value, ...] | Packed
Contents: TypeAlias = Items | Entries

_STANDS_FOR: dict[type, type] = {
    Array: np.ndarray,
    Bounded: np.ndarray,
    Span: slice,
    Text: str,
    Numeral: str,
}


def forced(value: Value) -> Value:
    return value.get() if isinstance(value, Lazy) else value


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def whole(buffer: Buffer, shape: Shape) -> Array:
    return Array(buffer, shape, dense_strides(shape))


def is_number(value: object) -> TypeIs[Number]:
    """Whether this is a known or run-time number of a type that kernels have."""
    return isinstance(value, Scalar) or type(value) in PYTHON_NUMBERS or type(value) in _NUMPY_KINDS


def is_kernel_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.type in _NUMPY_KINDS and dtype.isnative


def kind_of(value: object) -> type:
    """What `type(value)` would be in Python."""
    if isinstance(value, Scalar | Container):
        return value.kind
    if isinstance(value, OwnedObject | Snapshot | Ref | Referent | Handle):
        return value.cls
    if value is GENERATOR:
        return np.random.Generator
    return _STANDS_FOR.get(type(value), type(value))


@overload
def number(atom: Var, kind: type | None = None) -> Scalar: ...
@overload
def number(atom: Atom, kind: type[int]) -> Integer: ...
@overload
def number(atom: Atom, kind: type | None = None) -> Number: ...
def number(atom: Atom, kind: type | None = None) -> Number:
    """The value of type `kind` that an atom holds; a NumPy scalar by default."""
    kind = kind or atom.dtype.type
    return Scalar(atom, kind) if isinstance(atom, Var) else kind(atom)


def describe(value: object) -> str:
    """For the reason of an `Unsupported`. A value without a type raises its own reason instead."""
    if isinstance(value, Unusable) and not isinstance(value, Text):
        raise value.error()
    if isinstance(value, Marker):
        return value.value
    return "None" if value is None else f"a value of type `{kind_of(value).__name__}`"
