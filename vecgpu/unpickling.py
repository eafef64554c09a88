"""The private functions that stored pickles name.

Later releases must read those pickles, so neither this module nor a function in it may be renamed
or change its arguments. Besides these, a pickle may name only what is public.
"""

from __future__ import annotations

import functools
import marshal
import sys
import warnings
import zlib
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

from vecgpu.errors import FallbackWarning


def remade(origin: Callable[[], Any], snapshot: Mapping[str, Any], beside: Any = None) -> Any:
    """The vector env that `origin` makes, with a snapshot loaded. `beside` is one being copied."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)  # the original has said it
        envs = origin()
    is_sync = beside is not None and envs.vectorization_mode == "sync"
    if is_sync and envs.envs[0].unwrapped is beside.envs[0].unwrapped:
        envs.closed = True  # or collecting it could close the original's
        raise TypeError("This cannot be copied, as its factories return envs that exist already")
    envs.load_state_dict(snapshot)
    return envs


def flat_view_of(origin: Callable[[], Any], agent_indicator: bool) -> Any:
    return origin().as_vector_env(agent_indicator)


def set_fields(thing: Any, fields: dict[str, Any]) -> None:
    vars(thing).update(fields)


def code_from(python: str, marshalled: bytes) -> Any:
    """Another Python's bytecode would crash this one, or compute something else."""
    if python != sys.implementation.cache_tag:
        raise ValueError(
            f"it holds a function that this env does not define, as {python} bytecode, so load it "
            "in that Python"
        )
    return marshal.loads(marshalled)


def surface_from(form: tuple[Any, ...], pixels: bytes, colour_key: Any, alpha: Any) -> Any:
    import pygame

    surface = pygame.Surface(*form)
    surface.get_buffer().write(zlib.decompress(pixels))
    surface.set_colorkey(colour_key)
    if alpha != surface.get_alpha():
        surface.set_alpha(alpha)
    return surface


def make_struct(names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    struct: tuple[Any, ...] = _struct_type(names)(*values)
    return struct


@functools.cache
def _struct_type(names: tuple[str, ...]) -> Any:
    def reduce(struct: tuple[Any, ...]) -> tuple[Any, ...]:
        # No other process has this class, so a pickle rebuilds it from the names.
        return make_struct, (names, tuple(struct))

    return type(
        "InfoStruct", (namedtuple("InfoStruct", names),), {"__slots__": (), "__reduce__": reduce}
    )
