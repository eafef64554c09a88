"""A Python env's attributes as a pickle, which is loaded into an env that exists already."""

from __future__ import annotations

import copyreg
import io
import marshal
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Space, wrappers
from gymnasium.utils import EzPickle

from vecgpu.pool.messages import Unpickler
from vecgpu.pool.mirror import mirror_of
from vecgpu.recipe import Env, Recipe
from vecgpu.snapshots.drawing import is_font, is_off_screen_surface, reduce_surface
from vecgpu.snapshots.header import check_identity, identity_of, named_layers
from vecgpu.unpickling import code_from, set_fields

# They say how the env was made, which a snapshot does not change.
_FIXED = frozenset({"spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"})

Undo = Callable[[], None]


class Outsiders:
    """Objects that copies share with the caller. A pickle names them, so they stay shared."""

    def __init__(self, kwargs: Mapping[str, Any], configs: Sequence[Any]) -> None:
        self._given = dict(_configs_by_look(configs))
        self._given |= {("argument", name): x for name, x in kwargs.items() if _is_data(x)}
        self._of_class: dict[type, dict[Hashable, Any]] = {}

    def of(self, env: Env) -> dict[Hashable, Any]:
        found = dict(self._given)
        for name, layer in named_layers(env).items():
            for cls in {type(layer), type(env.unwrapped)}:
                if cls not in self._of_class:
                    self._of_class[cls] = dict(_globals_of(cls))
                found |= self._of_class[cls]
            found["layer", name] = layer
        return found


def outsiders_of(recipe: Recipe) -> Outsiders:
    return Outsiders(recipe.kwargs, mirror_of(recipe).objects)


def pickled(env: Env, outsiders: Outsiders) -> bytes:
    places = {id(thing): place for place, thing in outsiders.of(env).items()}
    fields = {name: _fields(layer) for name, layer in _layers(env).items()}
    try:
        return _dumps((identity_of(env), fields), places)
    except Exception as error:
        names = (
            name for own in fields.values() for name in own if not _can_dump(own[name], places)
        )
        raise TypeError(
            f"A snapshot cannot hold `{next(names, '?')}` of {type(env.unwrapped).__name__}, "
            f"which cannot be pickled ({error}). Give that object a __getstate__, or keep the "
            "seed and the actions and replay them."
        ) from error


def unpickled(env: Env, data: bytes, outsiders: Outsiders) -> dict[str, dict[str, Any]]:
    """The attributes for `put_fields`. The env is left as it is."""
    places = outsiders.of(env)

    class WithPlaces(Unpickler):
        def persistent_load(self, place: Any) -> Any:
            if place not in places:
                raise LookupError(f"it refers to the {place[0]} {place[-1]!r}, which is not here")
            return places[place]

    try:
        identity, fields = WithPlaces(data).load()
    except Exception as error:
        raise ValueError(f"The snapshot is damaged or from another env: {error!r}") from error
    check_identity(identity, env)
    return dict(fields)


def put_fields(env: Env, fields: dict[str, dict[str, Any]]) -> Undo:
    layers = {name: layer for name, layer in _layers(env).items() if name in fields}
    before = [(layer, dict(vars(layer))) for layer in layers.values()]
    for name, layer in layers.items():
        old = {field: vars(layer).pop(field) for field in _fields(layer)}
        for field, value in fields[name].items():
            vars(layer)[field] = old[field] if _is_same_function(old.get(field), value) else value

    def undo() -> None:
        for layer, own in before:
            layer.__dict__ = own

    return undo


def _is_same_function(old: Any, new: Any) -> bool:
    """A kernel would take an unpickled lambda for a new one, with globals of its own."""

    def held(function: FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        things = (*cells, function.__defaults__, function.__kwdefaults__)
        return [thing if isinstance(thing, Space) else id(thing) for thing in things]

    are_functions = isinstance(old, FunctionType) and isinstance(new, FunctionType)
    return are_functions and old.__code__ == new.__code__ and held(old) == held(new)


def _layers(env: Env) -> dict[str, Any]:
    """Only some copies have Gymnasium's checker."""
    layers = named_layers(env).items()
    return {name: x for name, x in layers if type(x) is not wrappers.PassiveEnvChecker}


def _fields(layer: Any) -> dict[str, Any]:
    if any(vars(cls).get("__slots__") for cls in type(layer).__mro__):
        raise TypeError(f"A snapshot cannot hold the __slots__ of {type(layer).__name__}")
    fixed = _FIXED | ({"env"} if hasattr(layer, "_cached_spec") else set())
    fields = vars(layer).items()
    return {
        name: x for name, x in fields if name not in fixed and not (_is_our_own(x) or is_font(x))
    }


def _is_our_own(thing: Any) -> bool:
    """What vecgpu attaches to an env must not become part of the format."""
    return type(thing).__module__.startswith(("vecgpu.legacy", "vecgpu.agents"))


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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    places: dict[int, Hashable]

    def persistent_id(self, thing: Any) -> Hashable:
        return self.places.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, EzPickle):  # whose own pickle is its arguments, without its state
            new: Any = vars(copyreg)["__newobj__"]
            return new, (type(thing),), vars(thing), None, None, set_fields
        if isinstance(thing, CodeType):
            return code_from, (sys.implementation.cache_tag, marshal.dumps(thing))
        if is_off_screen_surface(thing):
            return reduce_surface(thing)
        base = thing.base if type(thing) is np.ndarray else None
        if type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject:
            offset = thing.ctypes.data - base.ctypes.data  # a view stays a view
            return np.ndarray, (thing.shape, thing.dtype, base, offset, thing.strides)
        return super().reducer_override(thing)


def _dumps(value: Any, places: dict[int, Hashable]) -> bytes:
    file = io.BytesIO()
    # With protocol 5, an array would come back as a view of bytes, and so lose its own views.
    pickler = _Pickler(file, protocol=4)
    pickler.places = places
    pickler.dump(value)
    return file.getvalue()


def _can_dump(value: Any, places: dict[int, Hashable]) -> bool:
    try:
        return bool(_dumps(value, places))
    except Exception:
        return False
