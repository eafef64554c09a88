"""The env that a command is about."""

from __future__ import annotations

import argparse
import ast
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs import registration
from gymnasium.vector import AutoresetMode
from pettingzoo.env_registry.exceptions import PettingZooRegistryError

from vecgpu.agents import world_factory
from vecgpu.agents.parallel_vec_env import ParallelVecEnv
from vecgpu.api import options
from vecgpu.api.checking import maker_for
from vecgpu.api.make import make_vec
from vecgpu.core import arrays, limits
from vecgpu.factory import env_factory
from vecgpu.vector.vec_env import VecEnv

# Where an error is raised tells a mistake in the command from a fault that needs its traceback.
_CHECK_KEYWORDS = {module.__name__ for module in (options, arrays, limits)}
_CALL_CONSTRUCTORS = {module.__name__ for module in (env_factory, world_factory, registration)}


class UsageError(Exception):
    """The command line is wrong, so a traceback would not help."""


@dataclass(frozen=True)
class Target:
    id: Any
    keywords: dict[str, Any]

    @classmethod
    def load(cls, name: str, keywords: dict[str, Any]) -> Target:
        place, _, member = name.rpartition(":")
        if name.endswith(".py"):
            raise UsageError(f"Say which class to use, as in {name}:MyEnv")
        if not place:
            return cls(name, keywords)
        module = _run_file(Path(place)) if place.endswith(".py") else _import(place)
        if not member.isidentifier() or member in gymnasium.registry:
            return cls(member, keywords)  # an id that the module has registered
        if not hasattr(module, member):
            envs = [key for key, x in vars(module).items() if _is_env_class(x, module)]
            raise UsageError(f"{place} has no `{member}`. Its envs: {', '.join(envs) or 'none'}.")
        return cls(getattr(module, member), keywords)

    @cached_property
    def maker(self) -> Callable[..., Any]:
        maker = maker_for(self.id, **self.keywords)
        if maker is make_vec and env_factory.env_factory_for(self.id, {}).is_array_env:
            raise UsageError(
                "An ArrayEnv is batched already: it has no kernel, and Gymnasium cannot run it"
            )
        return maker

    def make(self, num_envs: int, mode: str | None, **keywords: Any) -> Any:
        """A `VecEnv` or a `ParallelVecEnv`."""
        keywords = {**self.keywords, **keywords, "num_envs": num_envs, "vectorization_mode": mode}
        with blaming_the_command():
            return self.maker(self.id, **keywords)

    def make_for_timing(self, num_envs: int, mode: str | None, **keywords: Any) -> VecEnv:
        """A multi-agent env comes as its flat view."""
        envs: VecEnv | ParallelVecEnv = self.make(num_envs, mode, **keywords)
        if envs.autoreset_mode is AutoresetMode.DISABLED:
            envs.close()
            raise UsageError("Timing needs autoreset. Leave out autoreset_mode=Disabled.")
        return envs if isinstance(envs, VecEnv) else envs.as_vector_env()


@contextmanager
def blaming_the_command() -> Iterator[None]:
    """Turns the errors that come from a wrong id or keyword into `UsageError`."""
    try:
        yield
    except (gymnasium.error.Error, PettingZooRegistryError) as error:
        raise UsageError(error) from error
    except Exception as error:
        if raised_in(error) in _CHECK_KEYWORDS:
            raise UsageError(error) from error
        cause = error.__context__ or error  # Gymnasium raises a constructor's error anew
        if isinstance(cause, TypeError) and raised_in(cause) in _CALL_CONSTRUCTORS:
            raise UsageError(f"{cause}. Give the env's arguments as NAME=VALUE.") from error
        raise


def raised_in(error: BaseException) -> str:
    """The name of the module whose code raised it."""
    *_, (innermost, _line) = traceback.walk_tb(error.__traceback__)
    return str(innermost.f_globals.get("__name__"))


def keyword_argument(text: str) -> tuple[str, Any]:
    """A value is a Python literal if it can be, and otherwise a string."""
    name, sign, value = text.partition("=")
    if not sign or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    try:
        # The string "false" would count as true.
        return name, ast.literal_eval(value.title() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return name, value


def _import(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no module `{name}`. A file's name ends in .py.") from error


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"There is no file {path}")
    path = path.resolve()
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    sys.path.insert(0, str(root))  # for the package that it is in
    if root != path.parent and re.search(rb"^\s*from \.", path.read_bytes(), re.MULTILINE):
        return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    sys.path.insert(0, str(path.parent))  # for its neighbours, as for a script
    is_free = path.stem.isidentifier() and path.stem not in sys.modules
    name = path.stem if is_free and path.stem not in sys.stdlib_module_names else "_vecgpu_target"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if name != path.stem:  # workers could not import it
        cloudpickle.register_pickle_by_value(module)
    spec.loader.exec_module(module)
    return module


def _is_env_class(thing: Any, module: ModuleType) -> bool:
    is_own = isinstance(thing, type) and thing.__module__ == module.__name__
    return is_own and hasattr(thing, "reset")
