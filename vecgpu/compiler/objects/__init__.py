"""Python's data model: operators, subscripts, iteration and attributes.

Each operation is a `ByKind` table. A new kind of value gets a module that registers its handlers,
like those imported here.
"""

from vecgpu.compiler.objects import dicts, ndarrays, sequences, sets  # noqa: F401
