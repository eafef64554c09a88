"""Infos by agent, from an engine's infos of either form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gymnasium import spaces

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.views import columns, leaves_by_agent
from vecgpu.arrays import Converter, to_numpy
from vecgpu.batch import AnyArray, Batch, Field, Fields, Final
from vecgpu.declared_info import DeclaredInfo
from vecgpu.info import InfoFormat, struct_of


class AgentInfoFormat(InfoFormat):
    """Each agent gets what a `VecEnv` of it alone would give. Arrays are converted, then split."""

    def __init__(
        self, engine: AgentEngine, convert: Converter, info_space: spaces.Dict | str | None
    ) -> None:
        is_dense = engine.settings.placement.output != "numpy" or info_space is not None
        self._engine, self._roster = engine, engine.roster
        self._one_agents = info_space if isinstance(info_space, spaces.Dict) else None
        declared = None
        if self._one_agents is not None:
            each = spaces.Dict([(at, self._one_agents) for at in range(len(self._roster))])
            declared = DeclaredInfo(each if engine.has_infos_by_agent else self._one_agents, engine)
        super().__init__(engine.observation_space, convert, is_dense, declared)
        self._formats = [
            InfoFormat(space, lambda array: array, is_dense, None)
            for space in self._roster.observation_spaces
        ]

    def as_dict(self, batch: Batch) -> dict[Any, Any]:
        infos = self._split(batch.info, batch.terminations)
        finals: Sequence[Final | None] = [None] * len(infos)
        final = batch.final
        if final is not None and (self._is_dense or to_numpy(final.mask).any()):
            leaves = list(map(self._convert, final.observations))
            finals = list(
                map(
                    Final,
                    columns(self._convert(final.mask), len(infos)),
                    leaves_by_agent(self._roster, leaves),
                    self._split(final.info, final.mask, is_final=True),
                )
            )
        parts = zip(self._roster.agents, self._formats, infos, finals, strict=True)
        return {
            agent: own.as_dict(replace(batch, info=info, final=last)) if info or last else {}
            for agent, own, info, last in parts
        }

    def as_struct(self, batch: Batch) -> tuple[Any, ...]:
        infos = self._split(batch.info, batch.terminations)
        parts = zip(self._formats, infos, strict=True)
        structs = [own.as_struct(replace(batch, info=info)) for own, info in parts]
        return struct_of(self._roster.agents, structs)

    def space(self, fields: Fields, path: Any = ()) -> spaces.Dict:
        pairs = zip(self._formats, self._by_agent(fields, lambda array: array), strict=True)
        each = [
            own.space(info) if self._one_agents is None else self._one_agents for own, info in pairs
        ]
        return spaces.Dict(list(zip(self._roster.agents, each, strict=True)))

    def _split(self, fields: Fields, like: AnyArray, is_final: bool = False) -> list[Fields]:
        if self._engine.has_infos_by_agent:
            like = like[: self._engine.settings.num_envs]
        return self._by_agent(self._fields(fields, like, is_final), self._convert)

    def _by_agent(self, fields: Fields, convert: Callable[[AnyArray], Any]) -> list[Fields]:
        count = len(self._roster)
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
