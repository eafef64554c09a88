"""The engines that run an env as Python, by their `vectorization_mode`."""

from __future__ import annotations

from collections.abc import Callable

from vecgpu.core.engine import Engine, Settings
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.pool.actors import RayEngine
from vecgpu.pool.entry_point import EntryPointEngine
from vecgpu.pool.processes import ProcessEngine
from vecgpu.pool.sync import SyncEngine

PYTHON_ENGINES: dict[str, Callable[[EnvFactory, Settings], Engine]] = {
    "sync": SyncEngine,
    "async": ProcessEngine,
    "ray": RayEngine,
    "vector_entry_point": EntryPointEngine,
}
