"""Named tuples of arrays, which rlpyt takes for its own `namedarraytuple`s.

Those can be pickled only if a module defines them, and these take their fields from an env.
"""

from __future__ import annotations

import functools
import keyword
import re
import unicodedata
from collections import namedtuple
from collections.abc import Callable, Iterable
from typing import Any


def record(names: tuple[str, ...], values: Iterable[Any]) -> Any:
    """Indexing a record indexes each of its arrays. Stored pickles name this function."""
    return _record_type(names)._make(values)


def named(**values: Any) -> Any:
    return record(tuple(values), values.values())


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Any named tuple becomes a record. None stays None."""
    if not isinstance(value, tuple):
        return None if value is None else function(value)
    parts = [map_arrays(function, part) for part in value]
    return record(tuple(value._fields), parts) if hasattr(value, "_fields") else tuple(parts)


def field_names(keys: Iterable[Any], taken: tuple[str, ...] = ()) -> tuple[str, ...]:
    """`taken`, then a distinct identifier for each key."""
    names = list(taken)
    for key in keys:
        name = re.sub(r"\W", "_", unicodedata.normalize("NFKC", str(key)))
        name = name if name[:1].isalpha() else f"key_{name}"
        while name in names or name in ("get", "items") or keyword.iskeyword(name):
            name += "_"
        names.append(name)
    return tuple(names)


@functools.cache
def _record_type(names: tuple[str, ...]) -> Any:
    # rlpyt knows its tuples by their shape: one subclass of a namedtuple, with `get` and `items`.
    make_base: Any = namedtuple

    class Record(make_base("Record", names)):  # type: ignore[misc]
        __slots__ = ()

        def __getitem__(self, where: Any) -> Any:
            return self._make([None if part is None else part[where] for part in self])

        def __setitem__(self, where: Any, value: Any) -> None:
            is_alike = getattr(value, "_fields", None) == names
            for part, new in zip(self, value if is_alike else [value] * len(self), strict=True):
                if part is not None:
                    part[where] = new

        def __contains__(self, name: object) -> bool:
            return name in names

        def __reduce__(self) -> tuple[Any, ...]:
            return record, (names, list(self))

        def get(self, index: int) -> Any:
            return tuple.__getitem__(self, index)

        def items(self) -> Iterable[tuple[str, Any]]:
            return zip(names, self, strict=True)

    return Record
