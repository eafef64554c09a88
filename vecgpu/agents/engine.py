"""What `ParallelVecEnv` needs from whatever runs the worlds, and engines built on others."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any

from vecgpu.agents.actions import AgentActions
from vecgpu.agents.agent_table import AgentTable, space_of
from vecgpu.core.arrays import Converter, to_numpy
from vecgpu.core.batch import AnyArray, Mask
from vecgpu.core.engine import Engine, Settings


class AgentEngine(Engine):
    """An engine whose copies are worlds, and whose batches have a row for each agent of each.

    Seeds, reset masks, `call` and `set_attr` are by world. A row is `world * num_agents + agent`.
    Observations and actions are one array for each leaf of each of the agent table's groups, with
    rows for that group's members only. `step` gets such a list, and must check its values.

    An agent's flags are set on the step on which it leaves, which shows its last observation.
    While it is out, its row is zero. A world ends when nobody is alive. With same-step autoreset,
    `Batch.final` holds every row whose flags are set, even if its world goes on.
    """

    # If true, infos have a row for each world instead, and their paths begin with an agent's index.
    has_infos_by_agent = False
    # Whether one agent of each world moves at a step. If so, the worlds in `paused` make no move.
    takes_turns = False
    paused: Mask | None = None
    # Stored in snapshots. A kernel keeps its format even if its worlds have moved to Python.
    snapshot_format: str

    def __init__(self, settings: Settings, agent_table: AgentTable, env: Any) -> None:
        super().__init__(
            settings, space_of(agent_table.observations), space_of(agent_table.actions), env
        )
        self.agent_table = agent_table
        self.agent_actions = AgentActions(agent_table, settings.num_envs)

    @abstractmethod
    def alive(self) -> AnyArray:
        """The rows that act next. It is copied or not as the arrays of a batch are."""

    def acting(self) -> Mask:
        """The rows whose actions count, on the host."""
        with self.active():
            alive = to_numpy(self.alive())
        return alive if self.paused is None else alive & ~self.paused.repeat(len(self.agent_table))

    def as_array(self, value: Any) -> AnyArray:
        """Any array-like, on any device, as this engine's kind of array. Called when `active`."""
        return to_numpy(value)

    def borrowing(self, actions: Any) -> tuple[AbstractContextManager[object], Converter]:
        """The context in which the caller's actions are read, and how to make them arrays."""
        return self.active(), self.as_array

    def global_state(self) -> AnyArray | None:
        """Each world's `state()` in a new array, or None if the Python envs must be asked."""
        return None


def relayed(holder: str, name: str) -> Any:
    """A class member that stands for the attribute or method `self.<holder>.<name>`."""

    def assign(self: object, value: object) -> None:
        setattr(getattr(self, holder), name, value)

    return property(attrgetter(f"{holder}.{name}"), assign)


class Relay(Engine):
    """Shows an inner engine's results in a new shape. What a subclass leaves alone is passed on."""

    _inner: Engine

    mode = relayed("_inner", "mode")
    is_on_device = relayed("_inner", "is_on_device")
    is_ready = relayed("_inner", "is_ready")
    info_fields = relayed("_inner", "info_fields")
    call = relayed("_inner", "call")
    apply = relayed("_inner", "apply")
    set_attr = relayed("_inner", "set_attr")
    copy_of = relayed("_inner", "copy_of")
    instances = relayed("_inner", "instances")
    state_arrays = relayed("_inner", "state_arrays")
    state_dict = relayed("_inner", "state_dict")
    load_state_dict = relayed("_inner", "load_state_dict")
    active = relayed("_inner", "active")
    synchronize = relayed("_inner", "synchronize")
    close = relayed("_inner", "close")
