"""A Python env's attributes as a pickle, which is loaded into an env that exists already."""

from __future__ import annotations

import copyreg
import hashlib
import io
import marshal
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Space, wrappers
from gymnasium.utils import EzPickle

from vecgpu.errors import blame_copy
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.factory.layers import users_env
from vecgpu.introspect.contents import is_scalar, write
from vecgpu.introspect.objects import as_view, closure_of
from vecgpu.introspect.records import attributes_of
from vecgpu.snapshots.configs import configs_of
from vecgpu.snapshots.drawing import is_font, is_off_screen_surface, reduce_surface
from vecgpu.snapshots.header import check_identity, identity_of, named_layers
from vecgpu.snapshots.places import Place
from vecgpu.snapshots.shared import GIVEN, Shared, describe
from vecgpu.unpickling import code_from, set_fields

# They say how the env was made, which a snapshot does not change.
_FIXED = frozenset({"spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"})

_LEAST_TABLE_BYTES = 4096

# A copy's pickle, or the pickle of what it shares and then its own.
Stored = bytes | tuple[bytes, bytes]


class Pickles:
    """Dumps and loads copies. What they share with the caller is only named, so it stays shared."""

    def __init__(self, factory: EnvFactory) -> None:
        self.shared = factory.once(Shared)
        self.shared.settle()
        self.codes = cache(self.shared.codes)
        # The functions and other globals that loading has imported.
        self._imported: dict[Any, Any] = {}
        self.tables = _Tables()
        self._given = dict(_configs_by_look(configs_of(factory)))
        self._given |= {("argument", name): x for name, x in factory.kwargs.items() if _is_data(x)}

    def _places(self, envs: Iterable[Env]) -> dict[Hashable, Any]:
        """Of an object's several places, the last is the likeliest to hold in another run."""
        found: dict[Any, Any] = {**self._given, **self.shared.things}
        for cls in dict.fromkeys(type(x) for env in envs for x in named_layers(env).values()):
            found.update(_globals_of(cls))
        return found

    def dump(self, envs: Mapping[int, Env]) -> list[Stored]:
        """For each copy. What the copies share, if anything, is pickled once."""
        shared = self.shared
        written: dict[Place, Any] = shared.written()
        generators = shared.generators(envs)
        # A new env will not have the objects that this one has made, wherever it has put them.
        made = shared.within(x for entries in written.values() for x in entries.values())
        made -= set(map(id, shared.things.values()))
        known = self._places(envs.values()).items()
        places = {id(x): at for at, x in known if id(x) not in made and not _is_importable(x)}
        given = {at: x for at, x in shared.things.items() if at[0] == GIVEN and id(x) in places}
        for thing in given.values():
            del places[id(thing)]
        everyone = places | {id(x): at for at, x in _layers_by_index(envs).items()}
        for place, entries in written.items():  # a window or a file stays as it is
            if not self._can_dump(entries, everyone):
                fit = (key for key in entries if self._can_dump(entries[key], everyone))
                written[place] = dict.fromkeys(entries) | {key: entries[key] for key in fit}

        def each(extra: dict[int, Hashable]) -> tuple[list[bytes], list[dict[int, Any]]]:
            met: list[dict[int, Any]] = [{} for _ in envs]
            pairs = zip(envs.items(), met, strict=True)
            return [self._one(*copy, places | extra, own) for copy, own in pairs], met

        own, met = each({})
        in_written: dict[int, Any] = {}
        self._dumps(written, everyone, in_written)
        counts = Counter(chain(in_written, *met))
        common = {key: x for things in met for key, x in things.items() if counts[key] > 1}
        common = {id(x): x for x in given.values()} | common
        if common:
            own, _ = each({key: ("common", at) for at, key in enumerate(common)})
        if not (common or written or generators):
            return list(own)
        section = list(common.values()), list(given), written, generators
        section_bytes = self._dumps(section, everyone, {})
        return [(section_bytes, data) for data in own]

    def load(self, envs: Mapping[int, Env], stored: Sequence[Stored], undo: ExitStack) -> list[Any]:
        """Returns the objects that it has brought in, and that are no one copy's own."""
        shared, places = self.shared, self._places(envs.values())
        commons: dict[bytes, dict[Any, Any]] = {}
        written: dict[Place, Any] = {}
        generators: dict[Place, Any] = {}
        for index, env in envs.items():
            entry = stored[index]
            section, data = entry if isinstance(entry, tuple) and len(entry) == 2 else (b"", entry)
            if section and section not in commons:
                things, given, entries, states = self._loads(
                    section, places | _layers_by_index(envs)
                )
                things[: len(given)] = map(places.get, given, things)
                commons[section] = {("common", at): x for at, x in enumerate(things)}
                written = entries | written
                # One process takes a generator over. Several would all draw the same numbers.
                ours = {at: x for at, (user, x) in states.items() if user in envs}
                generators = ours | generators
            layers = {("layer", name): x for name, x in named_layers(env).items()}
            identity, fields = self._loads(data, places | commons.get(section, {}) | layers)
            check_identity(identity, env)
            for name, layer in _layers(env).items():
                if name in fields:
                    undo.callback(_put_fields, layer, _fields(layer))
                    _put_fields(layer, fields[name])
        shared.restore(written, generators, undo)
        return [x for things in (*commons.values(), self._imported) for x in things.values()]

    def _one(self, index: int, env: Env, places: dict[int, Hashable], met: dict[int, Any]) -> bytes:
        places = places | {id(x): ("layer", name) for name, x in named_layers(env).items()}
        fields = {name: _fields(layer) for name, layer in _layers(env).items()}
        try:
            return self._dumps((identity_of(env), fields), places, met)
        except Exception as error:
            pairs = (pair for own in fields.values() for pair in own.items())
            names = (name for name, value in pairs if not self._can_dump(value, places))
            problem = TypeError(
                f"A snapshot cannot hold `{next(names, '?')}` of {type(users_env(env)).__name__}, "
                f"which cannot be pickled ({error}). Give that object a __getstate__, or keep the "
                "seed and the actions and replay them."
            )
            blame_copy(problem, index)
            raise problem from error

    def _loads(self, data: Any, places: Mapping[Any, Any]) -> Any:
        owner = self

        class WithPlaces(Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                found = super().find_class(module, name)
                return owner._imported.setdefault(id(found), found)

            def persistent_load(self, place: Any) -> Any:
                if place[0] == "code":
                    _, python, marshalled, where = place
                    if python != sys.implementation.cache_tag and where in owner.codes():
                        return owner.codes()[where]
                    return code_from(python, marshalled)
                if place not in places:
                    raise LookupError(f"it refers to the {describe(place)}, which is not here")
                return places[place]

        try:
            return WithPlaces(data).load()
        except Exception as error:
            raise ValueError(f"The snapshot is damaged or from another env: {error!r}") from error

    def _dumps(self, value: Any, places: dict[int, Hashable], met: dict[int, Any]) -> bytes:
        file = io.BytesIO()
        # With protocol 5, an array would come back as a view of bytes, and so lose its own views.
        pickler = _Pickler(file, protocol=4)
        pickler.places, pickler.owner, pickler.met = places, self, met
        pickler.dump(value)
        return file.getvalue()

    def _can_dump(self, value: Any, places: dict[int, Hashable]) -> bool:
        return can_pickle(value, lambda value: self._dumps(value, places, {}))


class Unpickler(pickle.Unpickler):
    """Leaves alone the classes that this process has already.

    A class from `__main__` travels by value. cloudpickle would overwrite the original's methods
    and attributes with the copy's, which see a frozen copy of the globals.
    """

    def __init__(self, pickled: bytes | bytearray) -> None:
        super().__init__(io.BytesIO(pickled))
        self._known = set(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS)

    def find_class(self, module: str, name: str) -> Any:
        found, known = super().find_class(module, name), self._known
        if name == "_class_setstate" and module.startswith("cloudpickle"):
            return lambda cls, state: cls if cls in known else found(cls, state)
        return found


def _layers_by_index(envs: Mapping[int, Env]) -> dict[Hashable, Any]:
    return {
        ("copy", i, name): x for i, env in envs.items() for name, x in named_layers(env).items()
    }


def _is_importable(thing: Any) -> bool:
    is_code = isinstance(thing, type | FunctionType)
    return is_code and thing.__module__ != "__main__" and "<" not in thing.__qualname__


def _put_fields(layer: Any, fields: dict[str, Any]) -> None:
    if hasattr(type(layer), "stored_fields"):
        layer.stored_fields = fields
        return
    before = _fields(layer)
    write(layer, dict.fromkeys(before, ()))
    for name, new in fields.items():
        write(layer, {name: (before[name] if _is_same_function(before.get(name), new) else new,)})


def _is_same_function(old: Any, new: Any) -> bool:
    """A kernel would take an unpickled lambda for a new one, with globals of its own."""

    def held(function: FunctionType) -> list[Any]:
        things = (*closure_of(function), function.__defaults__, function.__kwdefaults__)
        return [thing if isinstance(thing, Space) else id(thing) for thing in things]

    are_functions = isinstance(old, FunctionType) and isinstance(new, FunctionType)
    return are_functions and old.__code__ == new.__code__ and held(old) == held(new)


def _layers(env: Env) -> dict[str, Any]:
    """Only some copies have Gymnasium's checker."""
    layers = named_layers(env).items()
    return {name: x for name, x in layers if type(x) is not wrappers.PassiveEnvChecker}


def _fields(layer: Any) -> dict[str, Any]:
    if hasattr(type(layer), "stored_fields"):  # ours, whose attributes are not part of the format
        return dict(layer.stored_fields)
    fixed = _FIXED | ({"env"} if hasattr(layer, "_cached_spec") else set())
    fields = attributes_of(layer).items()
    return {
        name: x for name, x in fields if name not in fixed and not (_is_our_own(x) or is_font(x))
    }


def _is_our_own(thing: Any) -> bool:
    """What vecgpu attaches to an env must not become part of the format."""
    return type(thing).__module__.startswith(("vecgpu.factory.legacy", "vecgpu.agents"))


def _is_data(thing: Any) -> bool:
    is_code = isinstance(thing, type | FunctionType | ModuleType)
    is_container = isinstance(thing, list | dict | set | np.ndarray)
    return is_container or (hasattr(type(thing), "__weakref__") and not is_code)


def _configs_by_look(configs: Sequence[Any]) -> Iterator[tuple[Hashable, Any]]:
    """They have no names. By position alone, one could be taken for another in a later run."""
    counts = Counter[str]()
    for config in configs:
        first = next(iter(config), None) if isinstance(config, dict) else None
        look = type(config).__name__ + (f" with {first}" if isinstance(first, str) else "")
        counts[look] += 1
        yield ("config", counts[look], look), config


def _globals_of(cls: type) -> Iterator[tuple[Hashable, Any]]:
    for base in cls.__mro__:
        functions = [x for x in vars(base).values() if isinstance(x, FunctionType)]
        for kind, members in (
            ("class", vars(base)),
            *(("global", f.__globals__) for f in functions[:1]),
        ):
            for name, value in members.items():
                if not name.startswith("__") and _is_data(value) and not hasattr(value, "__get__"):
                    yield (f"{kind} variable", base.__qualname__, name), value


class _Tables:
    """One array for all large ones that are equal. Copies share it, and so it is stored once."""

    def __init__(self) -> None:
        self._by_contents: dict[Hashable, Any] = {}
        # By id, each array that has been asked about, and the answer.
        self._answers: dict[int, tuple[Any, Any]] = {}

    def stored_for(self, thing: Any) -> Any:
        """None for anything that is stored as it is."""
        if type(thing) is not np.ndarray or thing.nbytes < _LEAST_TABLE_BYTES:
            return None
        if id(thing) not in self._answers:
            self._answers[id(thing)] = thing, None if thing.dtype.hasobject else self._find(thing)
        return self._answers[id(thing)][1]

    def _find(self, array: Any) -> Any:
        key = array.dtype, array.shape, array.strides, hashlib.sha256(array.tobytes("A")).digest()
        if key not in self._by_contents:
            self._by_contents[key] = table = np.copy(array)
            self._answers[id(table)] = table, None
        return self._by_contents[key]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    places: dict[int, Hashable]
    owner: Pickles
    # The mutable objects that it has stored.
    met: dict[int, Any]

    def persistent_id(self, thing: Any) -> Hashable:
        if id(thing) in self.places:
            return self.places[id(thing)]
        if type(thing) is CodeType:  # another Python looks for its own version of this
            where = next((at for at, x in self.owner.codes().items() if x == thing), None)
            return "code", sys.implementation.cache_tag, marshal.dumps(thing), where
        is_code = callable(thing) and hasattr(thing, "__name__")
        if not (is_code or is_scalar(thing) or isinstance(thing, tuple | frozenset | ModuleType)):
            self.met[id(thing)] = thing
        return None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, EzPickle):  # whose own pickle is its arguments, without its state
            new: Any = vars(copyreg)["__newobj__"]
            return new, (type(thing),), vars(thing), None, None, set_fields
        if is_off_screen_surface(thing):
            return reduce_surface(thing)
        if view := as_view(thing):  # a view stays a view
            return np.ndarray, view
        if (table := self.owner.tables.stored_for(thing)) is not None:
            return np.copy, (table,)
        return super().reducer_override(thing)


def can_pickle(value: Any, dumps: Callable[[Any], bytes] = cloudpickle.dumps) -> bool:
    try:
        return bool(dumps(value))
    except Exception:
        return False
