"""A worker's info columns, mirrored in shared memory. Only objects and new keys are pickled."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from vecgpu.core.batch import AnyArray, Field, Fields, Layout, Path
from vecgpu.pool.buffers import arrays_in, map_segment, new_segment

# For each set of infos, its keys and whether each has values.
Keys = list[list[tuple[Path, bool]]]


class News(NamedTuple):
    """What shared memory cannot say. A new layout comes with a descriptor for its segment."""

    layout: tuple[Keys, list[Layout]] | None
    # By position among the arrays.
    objects: dict[int, AnyArray]


def _arrays(infos: list[Fields]) -> Iterator[AnyArray]:
    return (x for fields in infos for field in fields.values() for x in field if x is not None)


class InfoWriter:
    def __init__(self) -> None:
        self._sources: list[AnyArray] = []
        self._shared: list[AnyArray] | None = None

    def write(self, infos: list[Fields]) -> tuple[News | None, list[int]]:
        """The news, if there is any, and descriptors to send with it and then close."""
        if self._shared is not None and not any(infos):
            return None, []
        sources, layout, descriptors = list(_arrays(infos)), None, []
        # A column that is added or widened is a new array.
        if self._shared is None or list(map(id, sources)) != list(map(id, self._sources)):
            keys = [
                [(path, f.values is not None) for path, f in fields.items()] for fields in infos
            ]
            layout = keys, [(x.shape, x.dtype) for x in sources]
            descriptors = [new_segment(layout[1])]
            self._sources, self._shared = sources, arrays_in(map_segment(descriptors[0]), layout[1])
        objects = {}
        for at, (source, shared) in enumerate(zip(sources, self._shared, strict=True)):
            if not source.dtype.hasobject:
                shared[...] = source
            elif sources[at - 1].any():  # its mask
                objects[at] = source
        return News(layout, objects) if layout or objects else None, descriptors

    def forget(self) -> None:
        """Send the layout again next time."""
        self._shared = None


class InfoReader:
    def __init__(self) -> None:
        self.infos: list[Fields] = []
        self._shared: list[Any] = []

    def read(self, news: News, descriptors: list[int]) -> None:
        if news.layout:
            keys, layouts = news.layout
            self._shared = arrays_in(map_segment(descriptors[0]), layouts)
            arrays = iter(self._shared)
            self.infos[:] = [
                {
                    path: Field(next(arrays), next(arrays) if has_values else None)
                    for path, has_values in own
                }
                for own in keys
            ]
        for at, values in news.objects.items():
            self._shared[at][...] = values
