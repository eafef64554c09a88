"""Where in the user's source something happened, and how to say so."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from vecgpu.errors import RUN_AS_PYTHON
from vecgpu.factory.layers import IN_WORLD
from vecgpu.introspect.code import Stack

SEE_FUNCTIONS = "See docs/reference/functions.md"
# The compiler's own Python, and the adapter around a PettingZoo env.
_OWN_FOLDERS = (os.path.dirname(__file__), str(Path(__file__).parents[1] / "agents"))

DROPS_PRINT = "`print` is dropped"
DRAWS_A_WINDOW = (
    'With render_mode="human" it draws a window at every step',
    'Use render_mode="rgb_array" and call `render`',
)


class Unsupported(Exception):
    """The code cannot be compiled. The interpreter fills in the stack on the way out."""

    def __init__(self, reason: str, fix: str = "", stack: Stack = (), attribute: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix
        self.stack = stack
        # The state that is at fault, if no one line is, and the method that was being compiled.
        self.attribute = attribute
        self.method = "step"

    def at_users_line(self) -> Unsupported:
        """What goes wrong inside a library is, to the user, a call that kernels cannot make."""
        stack = tuple(at for at in self.stack if not at.file.startswith(_OWN_FOLDERS))
        reason = self.reason.replace(f"{IN_WORLD}.", "")
        own = max((n for n, at in enumerate(stack, 1) if not at.is_in_library), default=0)
        if own in (0, len(stack)):
            return Unsupported(reason, self.fix, stack)
        call = f"`{stack[own].function}`"
        # These have a way out that holds wherever they are.
        if isinstance(self, TooLarge) or "vectorization_mode" in self.fix:
            return Unsupported(f"{reason} (inside {call})", self.fix, stack[:own])
        return Unsupported(f"Kernels cannot call {call}", SEE_FUNCTIONS, stack[:own])

    def explain(self, title: str) -> str:
        told = self.at_users_line()
        way_out = f"{told.fix}, or {RUN_AS_PYTHON}" if told.fix else "P" + RUN_AS_PYTHON[1:]
        lines = [f"{title} cannot be compiled", *map(str, told.stack)]
        return "\n".join([*lines, f"{told.reason}. {way_out}."])


class TooLarge(Unsupported):
    """A limit on size was passed, so trying another way would only take longer."""


class NotConstant(Unsupported):
    """A size, key or name is needed at compile time. Pinning integer state may supply it."""


class UnsupportedAlias(Unsupported):
    """An invalidated cell was read. Compiling again with `keeps_objects` may avoid the copy."""

    def __init__(self, written_at: Stack) -> None:
        super().__init__(
            "This writes in place to an object that, on some paths or since an earlier call, has "
            "a second name that is used later",
            "Give that name a `.copy()`",
            written_at,
        )


class AlwaysExits(Unsupported):
    """No path through `step`, or through another method, compiles."""


class NeedsReferences(Unsupported):
    """Compiling again with the objects of these classes kept by reference may help."""

    classes: Collection[type] = ()


class ObjectAlias(UnsupportedAlias, NeedsReferences):
    """The same, if `keeps_objects` does not."""


def for_objects(why: Unsupported, classes: Collection[type]) -> Unsupported:
    """The reason, marked as one that keeping these classes by reference may remove."""
    if not classes:
        return why
    is_alias = isinstance(why, UnsupportedAlias)
    marked = ObjectAlias(why.stack) if is_alias else NeedsReferences(why.reason, why.fix, why.stack)
    marked.classes = classes
    return marked


class FollowsSkip(Unsupported):
    """In a survey, a line fails only because another was left out, so it is not reported."""


class EndlessLoop(RuntimeError):
    """A kernel gave up on `while` loops from which Python would probably never come back."""


class OutOfCapacity(MemoryError):
    """A list, deque, set or dict has outgrown what the kernel set aside for it."""

    # The attribute of the env that holds it, or "" for a temporary one.
    attribute = ""


@dataclass(frozen=True)
class FaultSite:
    """An exception that the kernel can report."""

    kind: type[BaseException]
    message: str
    stack: Stack
    # Whether Python raises here too. Otherwise it may well go on.
    is_certain: bool = False
    # For an `OutOfCapacity`.
    attribute: str = ""
    # For an exit, whose `kind` is `Unsupported`.
    fix: str = ""

    def at_users_line(self) -> Unsupported:
        """Why Python is needed here. A fault's message holds wherever it is."""
        told = Unsupported(self.message, self.fix, self.stack).at_users_line()
        reason = told.reason if self.kind is Unsupported else self.message or self.kind.__name__
        return Unsupported(reason, told.fix, told.stack)

    def exception(self, copy: int, step: int) -> BaseException:
        where = f"in copy {copy} of the vector env, after {step} steps of its episode"
        text = "\n".join([f"{self.message} ({where})".lstrip(), *map(str, self.stack)])
        try:
            error = self.kind(_Verbatim(text))
        except Exception:  # a user's class with its own constructor
            return RuntimeError(f"{self.kind.__name__}: {text}")
        if isinstance(error, OutOfCapacity):
            error.attribute = self.attribute
        return error


class _Verbatim(str):
    """KeyError shows its argument's repr, which would fold the lines into one."""

    def __repr__(self) -> str:
        return str(self)
