"""Owned objects, which belong to one copy and keep their place, and names for their fields.

The env, its wrappers and a helper in `self.agent` are owned. A path leads to the same one in
every copy, so its fields are constants or state by name: `state`, `agents[0].x`, or
`NormalizeObservation.obs_rms.mean`. Once `self.agent` is itself state, its object is a value.
"""

from __future__ import annotations

import functools
import re
from collections import deque
from collections.abc import Callable, Collection, Container, Iterator
from typing import Any

import gymnasium

from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import by_name, fused, layers
from vecgpu.introspect.objects import parts_of
from vecgpu.introspect.plain import MISSING, is_plain
from vecgpu.introspect.records import field_of, fields_of, is_record, set_field

# Objects beyond these can be read, but not written.
MAX_OWNED = 2048

_STEP = re.compile(r"\[[^\]]*\]|[^.\[]+")


def roots(env: Env) -> dict[str, Env]:
    """The compiled layers by their paths, from the inside out. The env's own path is empty."""
    return by_name(layers(fused(env)))


def name_of(path: str, field: str) -> str:
    return f"{path}.{field}" if path else field


def path_of(name: str) -> str:
    """The path of the owned object that a name belongs to."""
    return name.rpartition(".")[0]


def is_hidden(name: str) -> bool:
    """Whether this is state that the kernel keeps for itself, and no object's field."""
    return name.startswith("<")


def find_owned(
    env: Env, is_shared: Callable[[object], bool], state: Collection[str]
) -> dict[str, type]:
    """The class of each, by the shortest path that does not lead through state."""
    starts = roots(env)
    found = {path: type(layer) for path, layer in starts.items()}
    seen = set(map(id, starts.values()))
    pending = deque(part for path, layer in starts.items() for part in _fields(path, layer))
    while pending and len(found) < MAX_OWNED:
        path, thing = pending.popleft()
        if path in state or path in starts or id(thing) in seen or is_shared(thing):
            continue
        seen.add(id(thing))
        if is_record(thing):
            found[path] = type(thing)
            pending += _fields(path, thing)
        else:
            pending += (
                (path + _label(key), item) for key, item in _items(thing) if not is_plain(item)
            )
    return found


def own_fields(env: Env, shared: Container[int]) -> dict[str, Any]:
    """By name, what all of a copy's owned objects hold, except what has its id in `shared`."""
    paths = find_owned(env, lambda thing: id(thing) in shared, ())
    fields = (field for path in paths for field in _fields(path, locate(env, path)))
    return {name: value for name, value in fields if id(value) not in shared}


def _fields(path: str, thing: object) -> Iterator[tuple[str, Any]]:
    fields = fields_of(thing).items()
    return ((name_of(path, name), x) for name, x in fields if str(name).isidentifier())


def _items(thing: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(thing, dict):
        return ((key, item) for key, item in dict.items(thing) if is_plain(key))
    return enumerate(parts_of(thing) if isinstance(thing, list | tuple) else ())


def _label(key: object) -> str:
    return "[" + repr(key).replace("[", "(").replace("]", ")") + "]"


@functools.lru_cache(maxsize=4096)
def _steps(path: str) -> list[str]:
    return _STEP.findall(path)


def locate(env: Env, path: str, starts: dict[str, Env] | None = None) -> Any:
    """The object at a path in one copy, or `MISSING`."""
    if not path:
        return env.unwrapped
    starts, steps = starts or roots(env), _steps(path)
    thing: Any = starts[""]
    if steps[0] in starts:
        thing, steps = starts[steps[0]], steps[1:]
    for step in steps:
        if not step.startswith("["):
            thing = field_of(thing, step)
        elif isinstance(thing, list | tuple) and step[1:-1].isdigit():
            thing = thing[at] if (at := int(step[1:-1])) < len(thing) else MISSING
        else:
            thing = next((item for key, item in _items(thing) if _label(key) == step), MISSING)
    return thing


def get(env: Env, name: str) -> Any:
    """What one copy's Python objects hold under a name, or `MISSING`."""
    path, _, field = name.rpartition(".")
    holder = locate(env, path)
    return MISSING if holder is MISSING else field_of(holder, field)


def put(env: Env, name: str, value: Any) -> None:
    path, _, field = name.rpartition(".")
    holder = locate(env, path)
    if not path or is_record(holder) or isinstance(holder, gymnasium.Env | gymnasium.Space):
        set_field(holder, field, value)
