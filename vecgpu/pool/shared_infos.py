"""A worker's info columns, mirrored in shared memory. Only objects and new keys are pickled."""

from __future__ import annotations

from typing import NamedTuple

from vecgpu.core.batch import AnyArray, Field, Fields, Layout, Path, arrays_in_infos
from vecgpu.pool.buffers import arrays_in, new_segment
from vecgpu.pool.system import system

# For each set of infos, its keys and whether each has values.
Keys = list[list[tuple[Path, bool]]]


class News(NamedTuple):
    """What shared memory cannot say. A new layout comes with its segment."""

    layout: tuple[Keys, list[Layout]] | None
    # By position among the arrays.
    objects: dict[int, AnyArray]


class InfoWriter:
    def __init__(self) -> None:
        self._sources: list[AnyArray] = []
        self._shared: list[AnyArray] | None = None

    def write(self, infos: list[Fields]) -> tuple[News | None, list[system.Segment]]:
        """The news, if there is any, and segments to send with it and then close."""
        if self._shared is not None and not any(infos):
            return None, []
        sources, layout, segments = arrays_in_infos(infos), None, []
        # A column that is added or widened is a new array.
        if self._shared is None or list(map(id, sources)) != list(map(id, self._sources)):
            keys = [
                [(path, f.values is not None) for path, f in fields.items()] for fields in infos
            ]
            layout = keys, [(x.shape, x.dtype) for x in sources]
            segments = [new_segment(layout[1])]
            # Kept even if no array is in it: on Windows, only that lets the caller open it.
            self._memory = system.map_segment(segments[0])
            self._sources, self._shared = sources, arrays_in(self._memory, layout[1])
        objects = {}
        for at, (source, shared) in enumerate(zip(sources, self._shared, strict=True)):
            if not source.dtype.hasobject:
                shared[...] = source
            elif sources[at - 1].any():  # its mask
                objects[at] = source
        return News(layout, objects) if layout or objects else None, segments


def read_news(news: News, segments: list[system.Segment], infos: list[Fields]) -> None:
    """Brings the caller's view of a worker's infos up to date."""
    if news.layout:
        keys, layouts = news.layout
        fresh = iter(arrays_in(system.map_segment(segments[0]), layouts))
        infos[:] = [
            {path: Field(next(fresh), next(fresh) if is_leaf else None) for path, is_leaf in own}
            for own in keys
        ]
    arrays = arrays_in_infos(infos)
    for at, values in news.objects.items():
        arrays[at][...] = values
