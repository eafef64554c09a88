"""Infos by agent from an engine's rows, and rows from an engine's infos by agent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.agents.agent_table import columns
from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.padding import corner
from vecgpu.core.arrays import Converter, to_numpy
from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Final, Path
from vecgpu.core.info import DeclaredInfo, InfoFormat, struct_of
from vecgpu.pool.info_table import InfoTable


class AgentInfoFormat(InfoFormat):
    """Each agent gets what a `VecEnv` of it alone would give. Arrays are converted, then split."""

    def __init__(
        self, engine: AgentEngine, convert: Converter, info_space: spaces.Dict | str | None
    ) -> None:
        is_dense = engine.settings.placement.output != "numpy" or info_space is not None
        self._engine, self._agent_table = engine, engine.agent_table
        self._one_agents = info_space if isinstance(info_space, spaces.Dict) else None
        declared = None
        if self._one_agents is not None:
            if self._one_agents.spaces.keys() == self._agent_table.index.keys():
                raise ValueError(
                    "info_space describes one agent's info, and holds for all. Leave out the "
                    "agents' names."
                )
            indices: Any = range(len(self._agent_table))
            each = spaces.Dict([(at, self._one_agents) for at in indices])
            declared = DeclaredInfo(each if engine.has_infos_by_agent else self._one_agents, engine)
        super().__init__(engine.observation_space, convert, is_dense, declared)
        self._formats = [
            InfoFormat(space, lambda array: array, is_dense, None)
            for space in self._agent_table.observation_spaces
        ]

    def as_dict(self, batch: Batch) -> dict[Any, Any]:
        infos = self._split(batch.info, batch.terminations)
        finals: Sequence[Final | None] = [None] * len(infos)
        final = batch.final
        if final is not None and (self.is_dense or to_numpy(final.mask).any()):
            leaves = list(map(self._convert, final.observations))
            finals = list(
                map(
                    Final,
                    columns(self._convert(final.mask), len(infos)),
                    self._agent_table.leaves_by_agent(leaves),
                    self._split(final.info, final.mask, is_final=True),
                )
            )
        parts = zip(self._agent_table.agents, self._formats, infos, finals, strict=True)
        return {
            agent: own.as_dict(replace(batch, info=info, final=last)) if info or last else {}
            for agent, own, info, last in parts
        }

    def as_struct(self, batch: Batch) -> tuple[Any, ...]:
        infos = self._split(batch.info, batch.terminations)
        parts = zip(self._formats, infos, strict=True)
        structs = [own.as_struct(replace(batch, info=info)) for own, info in parts]
        return struct_of(self._agent_table.agents, structs)

    def space(self, fields: Fields, path: Path = ()) -> spaces.Dict:
        pairs = zip(self._formats, self._by_agent(fields, lambda array: array), strict=True)
        each = [
            own.space(info) if self._one_agents is None else self._one_agents for own, info in pairs
        ]
        return spaces.Dict(list(zip(self._agent_table.agents, each, strict=True)))

    def _split(self, fields: Fields, like: AnyArray, is_final: bool = False) -> list[Fields]:
        if self._engine.has_infos_by_agent:
            like = like[: self._engine.settings.num_envs]
        return self._by_agent(self._fields(fields, like, is_final), self._convert)

    def _by_agent(self, fields: Fields, convert: Callable[[AnyArray], Any]) -> list[Fields]:
        count = len(self._agent_table)
        result: list[Fields] = [{} for _ in range(count)]
        for path, field in fields.items():
            if not self._engine.has_infos_by_agent:
                split = [columns(convert(array), count) for array in field if array is not None]
                for own, *arrays in zip(result, *split, strict=True):
                    own[path] = Field(*arrays)
            elif len(path) > 1:
                agent: Any = path[0]
                result[agent][path[1:]] = Field(*[convert(x) for x in field if x is not None])
        return result


class RowInfos(InfoTable):
    """Turns infos by agent into rows. Arrays of unlike sizes are padded with zeros."""

    def __init__(self, num_rows: int, num_agents: int) -> None:
        super().__init__(num_rows, {})
        self._num_agents = num_agents

    def merged(self, by_agent: Fields) -> Fields:
        by_key: dict[Path, dict[Any, Field]] = {}
        for path, field in by_agent.items():
            if len(path) > 1:
                by_key.setdefault(path[1:], {})[path[0]] = field
        self.clear()
        agents: dict[Any, Fields] = {}
        for path, fields in by_key.items():
            for agent, field in self._padded(path, fields).items():
                agents.setdefault(agent, {})[path] = field
        for agent, own in agents.items():
            self.merge(slice(agent, None, self._num_agents), own)
        return self.fields

    def _padded(self, path: Path, fields: dict[Any, Field]) -> dict[Any, Field]:
        arrays: list[Any] = [values for _, values in fields.values()]
        shapes = {() if values is None else values.shape for values in arrays}
        if len(shapes) == 1 or len(set(map(len, shapes))) > 1:
            return fields
        shape = tuple(map(max, *shapes))
        known = self.fields[path].values if path in self.fields else None
        if known is not None and known.shape[1:] != shape[1:]:
            del self.fields[path]  # from before the largest was first reported
        padded = {}
        for (agent, (mask, _)), values in zip(fields.items(), arrays, strict=True):
            whole = np.zeros(shape, values.dtype)
            whole[corner(values.shape)] = values
            padded[agent] = Field(mask, whole)
        return padded
