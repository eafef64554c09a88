"""Keeps the outcome of a slow trace on disk: a `Program`, or the reason why there is none.

A trace is a function of what it can read. An entry's key is a fingerprint of the request and of
all that the env holds, code included. The entry lists what else the trace looked up: globals,
members of modules, source files and answers about the other copies. It is used only if each of
those gives the same fingerprint again, and every guard in it holds. Whatever cannot be
fingerprinted or found again is simply not cached.
"""

from __future__ import annotations

import builtins
import copy
import hashlib
import importlib
import linecache
import marshal
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import gymnasium
import numpy as np

from vecgpu.compiler import Program, Request
from vecgpu.compiler.env.state import StateTypes
from vecgpu.compiler.values.flow import NO_FLOW
from vecgpu.compiler.values.kinds import Cell, OwnedObject
from vecgpu.compiler.values.structure import Schema, Signature
from vecgpu.core.contexts import set_to
from vecgpu.errors import CompileError
from vecgpu.introspect import lookups, owned
from vecgpu.introspect.bytecode import uses_of
from vecgpu.introspect.code import is_library
from vecgpu.introspect.fingerprint import Description, Fingerprint, NoFingerprint
from vecgpu.introspect.guards import ContentsGuard, GuardList
from vecgpu.introspect.objects import equal, held_by, is_atomic
from vecgpu.introspect.plain import MISSING
from vecgpu.introspect.records import fields_of
from vecgpu.kernel.backend import cache
from vecgpu.kernel.host.copies import Copies
from vecgpu.kernel.host.trace_pickles import Dumper, Loader, compilers_globals

# Seconds. A quicker trace is not worth an entry.
SLOW = 0.2
PREFIX = "trace"
_MOST_FOR_ONE_KEY = 8
_SAMPLE = 16
_LARGEST_ENTRY = 64 << 20
_MOST_BYTES = 512 << 20
_PACKAGE = Path(__file__).parents[2]
_COMPILER = os.path.join(_PACKAGE, "compiler", "")
# What a `Subject` tells of single objects is in their fingerprints.
_NOT_QUESTIONS = ("env", "shared", "is_shared", "share")

Outcome = Program | CompileError

_is_wanted = ContextVar("caches_traces", default=True)


@contextmanager
def afresh() -> Iterator[None]:
    """Within this, every env is traced."""
    with set_to(_is_wanted, False):
        yield


def compiled(request: Request, compile_env: Callable[[Request], Program]) -> Program:
    """What `compile_env(request)` returns or raises, from the cache if that has it."""
    is_on = _OWN_SOURCE and _is_wanted.get() and os.environ.get("VECGPU_CACHE_TRACES") != "0"
    entries = _or_none(partial(_Entries, request)) if is_on else None
    if entries is None:
        return compile_env(request)
    outcome: Outcome | None = _or_none(entries.find)
    if isinstance(outcome, CompileError):
        raise copy.copy(outcome)  # itself, it would be in a cycle with this frame
    return outcome or entries.trace(compile_env)


def _or_none(attempt: Callable[[], Any]) -> Any:
    """The cache only saves time, so nothing that goes wrong with it may stop the caller."""
    try:
        return attempt()
    except TimeoutError:  # from the caller's own alarm
        raise
    except Exception:
        return None


class _Entries:
    """Those for one request."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._copies = copies = cast(Copies, request.subject)
        self._questioned = _Questioned(copies)
        self._owned = owned.find_owned(copies.env, copies.is_shared, ())
        self._masked = _differing(copies, self._owned)
        self._start = self._walk()
        self._key = PREFIX + self._start.digest()

    def _walk(self) -> Fingerprint:
        request, copies = self._request, self._copies
        masked = {id(owned.locate(copies.env, path)): x for path, x in self._masked.items()}
        fingerprint = _Fingerprint(copies.is_shared, masked)
        fingerprint.add(_surroundings())
        fingerprint.add([copies.env, self._owned, self._masked])
        # These shape the code even where the copies disagree on them.
        fingerprint.add([copies.env.observation_space, copies.env.action_space])
        fingerprint.add([owned.locate(copies.env, path) for path in self._owned])
        fingerprint.add([getattr(request, x.name) for x in fields(request) if x.name != "subject"])
        return fingerprint

    def find(self) -> Outcome | None:
        for path, data in cache.entries(self._key):
            if outcome := _or_none(partial(self._opened, data)):
                _or_none(path.touch)
                return cast(Outcome, outcome)
        return None

    def _opened(self, data: bytes) -> Outcome | None:
        steps, pickled = marshal.loads(data)
        fingerprint = self._start.fork()
        for step, digest in steps:
            (kind, arguments), _ = Loader(step, fingerprint, self._copies).loads()
            fingerprint.add(self._looked_up(kind, *arguments))
            if fingerprint.digest() != digest:
                return None
        (outcome, filled), guards = Loader(pickled, fingerprint, self._copies).loads()
        if GuardList(guards).changed():
            return None
        for target, contents in filled:
            _refill(target, contents)
        return cast(Outcome, outcome)

    def trace(self, compile_env: Callable[[Request], Program]) -> Program:
        started, shared = time.thread_time(), len(self._copies.shared)

        def keep(outcome: Outcome) -> None:
            if time.thread_time() - started >= SLOW and len(self._copies.shared) == shared:
                _or_none(partial(self._add, outcome, noted))

        try:
            with lookups.noting() as noted:
                program = compile_env(replace(self._request, subject=cast(Any, self._questioned)))
        except CompileError as error:
            if not error.__cause__:  # as the compiler's own failure has, say for want of memory
                keep(error)
            raise
        program.subject = self._copies
        keep(program)
        return program

    def _add(self, outcome: Outcome, noted: lookups.Lookups) -> None:
        filled = [(target, dict(target)) for target, _ in noted.filled.values()]
        try:
            for target, before in noted.filled.values():
                _refill(target, before)
            fingerprint = self._walk()
        finally:
            for target, after in filled:
                _refill(target, after)
        if fingerprint.digest() != self._start.digest():
            raise NoFingerprint("Tracing has changed the env, and an entry would not")
        if any(id(target) not in fingerprint.numbers for target, _ in filled):
            raise NoFingerprint("Tracing has filled a dict that cannot be found again")

        env, subjects = self._copies.env, (self._copies, self._questioned)
        hidden = [owned.name_of(path, x) for path, names in self._masked.items() for x in names]
        unseen = set(map(id, held_by(owned.get(env, name) for name in hidden)))
        dumper = partial(Dumper, fingerprint, subjects, compilers_globals(), unseen)
        steps = []
        for kind, arguments in _steps_for(noted):
            step = dumper().dumps((kind, arguments))
            fingerprint.add(self._looked_up(kind, *arguments))
            steps.append((step, fingerprint.digest()))
        if isinstance(outcome, Program):
            _drop_paths(outcome.types)
            for table in outcome.live_tables:
                dumper().require_alive(outcome.tables[table])
        data = marshal.dumps((steps, dumper().dumps((outcome, filled))))
        if len(data) <= _LARGEST_ENTRY:
            cache.add(self._key, data)
            cache.trim(self._key, most_entries=_MOST_FOR_ONE_KEY)
            cache.trim(PREFIX, most_bytes=_MOST_BYTES)

    def _looked_up(self, kind: str, *arguments: Any) -> Any:
        match kind, arguments:
            case "source", [function]:
                return "".join(linecache.getlines(_file_of(function), function.__globals__))
            case "polyfills", [name]:  # they cannot differ, but their guards need numbers
                members = vars(sys.modules[name]).values()
                return builtins, [x for x in members if getattr(x, "__module__", None) == name]
            case "globals", [function, names]:
                own, built_in = function.__globals__, vars(builtins)
                found = [own[x] if x in own else (built_in.get(x, MISSING),) for x in names]
                return builtins, own.get("__package__"), [x in own for x in names], found
            case "member", [module, name]:
                return getattr(module, name, MISSING)
            case "reading", [get, holder, key]:
                return holder, get(holder, key)
            case "import", [name]:
                return importlib.import_module(name) if is_library(name) else sys.modules.get(name)
            case "question", [name]:
                return getattr(self._copies, name)
            case "question", [method, args, kwargs]:
                answer = getattr(self._copies, method)(*args, **dict(kwargs))
                if method != "values":
                    return answer
                # State is compiled for the types of its values, and not for their numbers.
                types = StateTypes()
                types.admit(args[0], answer, False, False)
                return types
        raise NoFingerprint(f"{kind} is no kind of lookup")


class _Questioned:
    """The copies, as a `Subject` that notes what the compiler asks."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._copies, name)
        if name in _NOT_QUESTIONS:
            return found
        if not callable(found):
            lookups.note("question", name)
            return found

        def ask(*args: Any, **kwargs: Any) -> Any:
            lookups.note("question", name, args, tuple(kwargs.items()))
            return found(*args, **kwargs)

        return ask


class _Fingerprint(Fingerprint):
    def describe(self, thing: Any) -> Description:
        """Leaves out what the types of state owe to chance."""
        if type(thing) is Signature and thing.family == "object" and type(thing.detail) is int:
            return "an id", []  # of its variant's `only`
        if type(thing) is dict and thing and all(type(key) is Signature for key in thing):
            thing = dict(sorted(thing.items(), key=lambda item: repr(item[0])))
        if type(thing) is Schema:  # without its cached properties
            return "schema", [getattr(thing, x.name) for x in fields(thing)]
        if type(thing) is ContentsGuard:
            raise NoFingerprint("A special method of plain data has run, and may read a global")
        return super().describe(thing)


def _differing(copies: Copies, paths: dict[str, type]) -> dict[str, list[str]]:
    """The fields, by path, whose values cannot be compiled in, since the copies disagree on them.

    Those may be drawn or timed, and so be new in every process.
    """
    known = [OwnedObject(path, cls) for path, cls in paths.items()]
    model, *others = (copies.directory(env, known) for env in copies.distinct[:_SAMPLE])
    found: dict[str, list[str]] = {}
    for place, thing in model.objects.items():
        theirs = [(fields_of(x.objects.get(place)), x.owned_objects) for x in others]
        for field, own in fields_of(thing).items():
            # To ask about all the copies is slow where they agree.
            is_likely = str(field).isidentifier() and not all(
                equal(own, values.get(field, MISSING), owned_objects=(model.owned_objects, places))
                for values, places in theirs[: None if is_atomic(own) else 3]
            )
            if is_likely and copies.differs(owned.name_of(place.path, field), known):
                found.setdefault(place.path, []).append(field)
    return found


def _steps_for(noted: lookups.Lookups) -> Iterator[tuple[str, tuple[Any, ...]]]:
    files = set()
    for kind, arguments in noted.made.values():
        if kind != "function":
            yield kind, arguments
            continue
        (function,) = arguments
        is_polyfill = _file_of(function).startswith(_COMPILER)
        if _file_of(function) not in files:
            files.add(_file_of(function))
            module = function.__globals__.get("__name__")
            yield ("polyfills", (module,)) if is_polyfill else ("source", arguments)
        if not is_polyfill:
            yield "globals", (function, sorted(set(uses_of(function.__code__).globals)))


def _file_of(function: FunctionType) -> str:
    return function.__code__.co_filename


def _refill(target: dict[Any, Any], contents: dict[Any, Any]) -> None:
    target.clear()
    target.update(contents)


def _drop_paths(types: StateTypes) -> None:
    """The types still refer to the paths of the trace. Only which cells there were matters."""
    cells: dict[Cell, Cell] = {}
    for phase in (types.stored, types.running):
        for variant in phase.variants():
            variant.first_flow, variant.sources = NO_FLOW, {}
        phase.aliases.pairs = {
            (one, cells.setdefault(x, Cell(owner=x.owner)) if isinstance(x, Cell) else x)
            for one, x in phase.aliases.pairs
        }


def _surroundings() -> list[Any]:
    """What decides the results of functions that run at compile time, and how they are shown."""
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    machine = platform.machine(), platform.libc_ver(), [x for x in features if features[x]]
    numpy = np.__version__, repr(np.show_config("dicts")["Compilers"])
    versions = sys.version, numpy, gymnasium.__version__
    settings = sys.flags.optimize, repr(np.get_printoptions()), time.tzname, time.timezone
    return [_OWN_SOURCE, machine, versions, settings]


def _own_source() -> str | None:
    """Taken as the compiler is imported, since the files may be replaced while it runs."""
    files = sorted(_PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).hexdigest() if files else None


_OWN_SOURCE = _or_none(_own_source)
