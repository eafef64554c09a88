"""Builds many kernels as one library, in which they share the runtime's templates."""

import math
import re
from contextlib import contextmanager
from unittest import mock

from tests.optimisation import UNOPTIMISED
from vecgpu.kernel.backend import build, cpu, source
from vecgpu.kernel.recompile import Recompiler

_LAST_SHARED_HEADER = build.header("functions.h")
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


@contextmanager
def built_together(is_optimised):
    """Within this, no kernel is built until one is called, and none has a trial run."""
    waiting = []
    # Optimising takes ten times as long, and a second pack of lanes half as long again.
    flags, packs_for = ((), source.packs_for) if is_optimised else (UNOPTIMISED, lambda body: 1)
    with (
        mock.patch.object(cpu, "load_library", lambda text: _Library(text, flags, waiting)),
        mock.patch.object(build, "LONGEST_FULLY_OPTIMISED", math.inf),
        mock.patch.object(source, "packs_for", packs_for),
        mock.patch.object(Recompiler, "_try_out"),
    ):
        yield


class _Library:
    def __init__(self, text, flags, waiting):
        self.text, self.flags, self.waiting = text, flags, waiting
        self.built, self.prefix = None, ""
        waiting.append(self)

    def __getattr__(self, name):
        def call(*args):
            self.build()
            function = getattr(self.built, self.prefix + name)
            function.restype = call.restype
            return function(*args)

        return call

    def build(self):
        if not self.built and len(self.waiting) > 1:
            together, self.waiting[:] = list(self.waiting), []
            try:
                built = build.load_library(_joined([x.text for x in together]), self.flags)
            except build.CompileError:
                together = []  # each is built alone, which shows whose fault it is
            for at, library in enumerate(together):
                library.built, library.prefix = built, f"k{at}_"
        if self in self.waiting:
            self.waiting.remove(self)
        self.built = self.built or build.load_library(self.text, self.flags)


def _joined(texts):
    parts = []
    for at, text in enumerate(texts):
        head, header, own = text.partition(_LAST_SHARED_HEADER)
        definitions = head[: head.index(build.header("system.h"))]
        own = own.replace("namespace vg {", f"namespace vg::k{at} {{")
        own = re.sub(r"\bvg::(?!k\d|i64)", f"vg::k{at}::", own)
        own = re.sub(r"\bvg_(?=\w+\()", f"k{at}_vg_", own)
        forgotten = (f"#undef {name}" for name in _MACRO.findall(definitions + own))
        parts += [definitions if at else head + header, own, *forgotten]
    return "\n".join(parts)
