"""State that a layout could hold, but that a kernel must not have."""

from __future__ import annotations

import inspect
from collections.abc import Iterable

from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.env import layout
from vecgpu.compiler.env.interface import OPTIONS
from vecgpu.compiler.env.state import Phase
from vecgpu.compiler.library.third_party import pandas
from vecgpu.compiler.tracing.captures import Captures
from vecgpu.compiler.tracing.inferred_types import InferredType, Variant
from vecgpu.compiler.values.kinds import ROW_OWNER, Cell, Symbolic
from vecgpu.compiler.values.structure import Signature
from vecgpu.introspect.plain import is_plain

MAX_COLUMNS = 400


def check_objects(captures: Captures, name: str, inferred: InferredType) -> None:
    """An object that is stored as a mere tag must be the same one for every copy."""
    for variant in inferred.all_variants():
        thing, (family, detail) = variant.only, variant.signature
        if family == "instance" and issubclass(detail, pandas.StandIn):
            raise Unsupported(f"`self.{name}` keeps part of a pandas frame", "Keep its `.values`")
        if family in ("set", "dict", "defaultdict") and _has_object_keys(variant):
            raise Unsupported(
                f"`self.{name}` keeps objects as keys or in a set", "Use named tuples"
            )
        if family != "object" or isinstance(thing, Symbolic) or is_plain(thing):
            continue
        if captures.is_shared_record(thing):
            captures.subject.share([thing])
        elif not inspect.isfunction(thing) or thing.__closure__:
            raise layout.unstorable(name, thing)


def _has_object_keys(container: Variant) -> bool:
    """Once stored, such an object is only its fields, which have no hash."""
    contents = container.parts[0]
    keys = [x.rows.schema for x in contents.variants.values() if x.rows]
    if container.signature.family != "set":
        keys = [pair[0] for schema in keys for _, pair in schema.cases]
    elif any(x.signature.family == "instance" for x in contents.all_variants()):
        return True
    return any(x.family == "instance" for key in keys for y in key.nested() for x, _ in y.cases)


def check_width(slots: Iterable[layout.Slot]) -> None:
    """Each column is an argument of the kernel, and thousands take minutes to build."""
    own = (set(layout.columns(slot)) - set(layout.origin_columns(slot)) for slot in slots)
    if sum(map(len, own)) > MAX_COLUMNS:
        raise TooLarge(
            f"Its state exceeds the limit of {MAX_COLUMNS} separate numbers and arrays",
            "Keep many objects' fields together in NumPy arrays",
        )


def name_with_unknown_link(stored: Phase, constants_in_rows: set[Signature]) -> str | None:
    """Rows keep no identities, so state must not be one object with another by way of a row."""
    pairs = stored.aliases.pairs
    by_row = {one for one, other in pairs if isinstance(other, Cell) and other.owner == ROW_OWNER}
    holders = set(constants_in_rows)
    for name, inferred in stored.inferred_types.items():
        schemas = (schema for rows in inferred.all_rows() for schema in rows.schema.nested())
        in_rows = {key for schema in schemas for key, _ in schema.cases}
        from_python = any((name, key.family) in stored.aliased for key in in_rows)
        if in_rows & constants_in_rows or (from_python and name != OPTIONS):
            return str(name)
        holders |= in_rows
    for name, inferred in stored.inferred_types.items():
        own = {variant.signature for variant in inferred.all_variants() if variant in by_row}
        if own & holders:
            return str(name)
        holders |= own
    return None


def check_options(stored: Phase) -> None:
    """The caller can change a list or an array in the options after `reset` has kept it."""
    given = set(stored.inferred_types.get(OPTIONS, InferredType()).all_variants())
    if any(one not in given and other in given for one, other in stored.aliases.pairs):
        raise Unsupported("`reset` keeps a part of its options", "Keep a copy")
