"""Keeps the workers' copies of the caller's config objects, globals and classes up to date."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vecgpu.introspect.contents import WHOLE, Entries, Selection, members, read, write
from vecgpu.introspect.guards import ContentsGuard
from vecgpu.introspect.objects import parts_of, walk
from vecgpu.introspect.plain import ATOMS
from vecgpu.pool.following import is_container
from vecgpu.pool.messages import Pickler, rngs_in
from vecgpu.pool.reach import is_code
from vecgpu.snapshots.configs import MAX_ITEMS, contents_of, mark_of, within_budget
from vecgpu.snapshots.pickled import Unpickler


class Mirror:
    """Each worker has a list like `objects`, so an update names them by their positions."""

    def __init__(
        self,
        configs: list[Any],
        others: Iterable[Any],
        rngs: list[Any],
        is_record: Callable[[Any], bool],
    ) -> None:
        """`others` are containers or `Selection`s. `rngs` keep their streams in the workers."""
        self._configs, self._is_record = set(map(id, configs)), is_record
        others = within_budget(x for x in others if id(_object_of(x)) not in self._configs)
        # A plain object's `__dict__` is among the configs, but is not its copy's.
        fields = {id(getattr(_object_of(x), "__dict__", None)) for x in others}
        followed = [*(_whole(x) for x in configs if id(x) not in fields), *others]
        self.objects = [*map(_object_of, followed), *rngs]
        self._records = {at: _Record(x) for at, x in enumerate(followed)}
        self._is_updating = False
        self._guard_all()

    def update(self) -> bytes | None:
        """The argument for `apply_update`, if anything has changed since the last one."""
        if not self._records:
            return None
        if self._is_updating:
            raise TypeError("it holds the vector env itself")
        self._is_updating = True
        try:
            if not self._guard.has_changed() and list(map(mark_of, self._closed)) == self._marks:
                return None
            changes = [(at, x) for at, record in self._records.items() for x in record.changes()]
            for at in {at for at, _ in changes if len(self._records[at].marks) > 8 * MAX_ITEMS}:
                del self._records[at]
                _warn("A list or dict that the env can reach has grown too large to follow")
            self._guard_all()
            return self._pickled(changes) if changes else None
        finally:
            self._is_updating = False

    def _guard_all(self) -> None:
        """Including whatever has been put into the objects since `make_vec`."""
        guarded = {id(self.objects[at]): x.followed for at, x in self._records.items()}
        # What the configs hold and a guard cannot look into. It is pickled before every step.
        self._closed = []

        for at, record in self._records.items():
            for part in walk(
                record.small_members(),
                lambda x: parts_of(x) if id(x) in guarded or isinstance(x, tuple) else [],
                lambda x: id(x) in guarded or is_code(x),
            ):
                if len(guarded) < 2 * MAX_ITEMS and (is_container(part) or self._is_record(part)):
                    guarded[id(part)] = _whole(part)
                elif id(self.objects[at]) in self._configs:
                    self._closed.append(part)
        self._guard, self._marks = ContentsGuard(guarded.values()), list(map(mark_of, self._closed))

    def _pickled(self, changes: list[tuple[int, Entries]]) -> bytes:
        positions = {id(thing): at for at, thing in enumerate(self.objects)}

        class WithPositions(Pickler):
            def persistent_id(self, thing: Any) -> int | None:
                return None if is_code(thing) else positions.get(id(thing))

        sent, file = [], io.BytesIO()
        for change in changes:
            try:
                WithPositions(io.BytesIO()).dump(change)
                sent.append(change)
            except Exception as error:
                _warn(f"A change to the env's config cannot be pickled ({error})")
        WithPositions(file).dump((sent, [x for x in rngs_in(sent) if id(x) not in positions]))
        return file.getvalue()


class _Record:
    """One object as the workers have it, with a mark for each member."""

    def __init__(self, followed: Any) -> None:
        self.followed = followed
        self.marks: dict[Any, bytes | int] = {}
        self._read()

    def changes(self) -> Iterator[Entries]:
        """Of a dict or an object, only the keys that changed: an env may have written to others."""
        before, _alive = self.marks, self._contents  # so that no new member gets an old one's id
        self._read()
        if isinstance(self._contents, dict):
            yield from ({key: ()} for key in before if key not in self.marks)
            changed = (key for key, mark in self.marks.items() if before.get(key) != mark)
            yield from ({key: (self._contents[key],)} for key in changed)
        elif before != self.marks:
            yield {WHOLE: (read(self.followed)[WHOLE],)}

    def small_members(self) -> list[Any]:
        return [x for key, x in members(self._contents).items() if self.marks[key] != id(x)]

    def _read(self) -> None:
        self._contents, before = contents_of(self.followed), self.marks
        self.marks = {WHOLE: self._contents} if isinstance(self._contents, bytes) else {}
        for key, member in members(self._contents).items():
            mark = id(member) if before.get(key) == id(member) else mark_of(member)
            # The caller's draws from a generator are no change for the workers.
            has_rng = mark != before.get(key) and type(member) not in ATOMS and rngs_in(member)
            self.marks[key] = id(member) if has_rng else mark


def _whole(thing: Any) -> Any:
    return thing if is_container(thing) else Selection(thing)


def _object_of(followed: Any) -> Any:
    return followed.thing if isinstance(followed, Selection) else followed


def _warn(problem: str) -> None:
    warnings.warn(f"{problem}, so the workers keep what they have. Use set_attr.", stacklevel=2)


def apply_update(objects: list[Any], update: bytes) -> list[Any]:
    """Returns the generators that came with it."""

    class WithObjects(Unpickler):
        def persistent_load(self, position: Any) -> Any:
            return objects[position]

    changes, rngs = WithObjects(update).load()
    for at, entries in changes:
        write(objects[at], entries)
    return list(rngs)
