"""Dicts and lists that are written while a container of varying length holds them.

Such an item goes by reference, as the one field of a `Box`. Which items do is a matter of their
shape, so that compiled code and the host come to the same answer.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import NeedsReferences, Unsupported, UnsupportedAlias
from vecgpu.compiler.values.flow import Flow
from vecgpu.compiler.values.kinds import ROW_OWNER, Cell, Dict, List
from vecgpu.compiler.values.signatures import cases_of, cells_in, nested_cases
from vecgpu.compiler.values.stand_ins import StandIn

FIELD = "_content"

# The keys that a dict starts with, or a list's length.
BoxShape = tuple[object, ...] | int


class NeedsBox(NeedsReferences):
    shape: BoxShape


class _AliasedItem(UnsupportedAlias, NeedsBox):
    pass


def has_boxed_keys(shapes: Collection[BoxShape], keys: Collection[object]) -> bool:
    return any(type(x) is tuple and tuple(keys)[: len(x)] == x for x in shapes)


def for_item(why: Unsupported, cell: Cell, flow: Flow, boxed: Collection[BoxShape]) -> Unsupported:
    """The reason, marked as one that a box for the item around this cell may remove."""
    is_alias = isinstance(why, UnsupportedAlias)
    lists = [x for x in flow.slots if isinstance(x, List)]
    known = [x for items in lists for _, x in cases_of(flow.contents(items), flow)]
    items = {x for row in known for x in nested_cases(row, flow) if isinstance(x, Dict)}
    holders = [
        x
        for x in flow.slots
        if isinstance(x, Dict | List) and x.kind in ((dict,) if is_alias else (dict, list))
        if any(alias.owner == ROW_OWNER or alias in items for alias in (x, *x.may_alias))
        if cell in cells_in(x, flow)
    ]
    # Cells are made from the inside out, so the item itself is the youngest.
    for item in sorted(holders, key=lambda x: x.born)[-1:]:
        for _, contents in cases_of(flow.contents(item), flow):
            shape = len(contents) if type(contents) is tuple else getattr(contents, "keys", None)
            if shape and shape not in boxed:
                return for_shape(why, shape)
    return why


def for_shape(why: Unsupported, shape: BoxShape) -> Unsupported:
    is_alias = isinstance(why, UnsupportedAlias)
    marked = _AliasedItem(why.stack) if is_alias else NeedsBox(why.reason, why.fix)
    marked.classes, marked.shape = [Box], shape
    return marked


def _content(thing: Any) -> Any:
    return thing._content if isinstance(thing, Box) else thing


class Box(StandIn):
    """It reads its field anew for each use, and so never holds an outdated copy."""

    _content: Any

    def original(self) -> Any:
        return type(self._content)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    def __getitem__(self, key: Any) -> Any:
        return self._content[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._content[key] = value

    def __len__(self) -> int:
        return len(self._content)

    def __iter__(self) -> Any:
        return iter(self._content)

    def __contains__(self, item: Any) -> bool:
        return item in self._content

    def __copy__(self) -> Any:
        return self._content.copy()

    def __array__(self, dtype: Any = None) -> Any:
        return np.array(self._content, dtype)

    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: Any) -> Any:
        return self is other or self._content == _content(other)

    def __lt__(self, other: Any) -> Any:
        return self._content < _content(other)

    def __le__(self, other: Any) -> Any:
        return self._content <= _content(other)

    def __gt__(self, other: Any) -> Any:
        return self._content > _content(other)

    def __ge__(self, other: Any) -> Any:
        return self._content >= _content(other)

    def __add__(self, other: Any) -> Any:
        return self._content + _content(other)

    def __radd__(self, other: Any) -> Any:
        return other + self._content

    def __iadd__(self, other: Any) -> Any:
        self._content.extend(other)
        return self

    def __mul__(self, other: Any) -> Any:
        return self._content * other

    __rmul__ = __mul__

    def __or__(self, other: Any) -> Any:
        return self._content | _content(other)

    def __ror__(self, other: Any) -> Any:
        return other | self._content

    def __ior__(self, other: Any) -> Any:
        self._content.update(other)
        return self
