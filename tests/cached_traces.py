"""`pytest --cached-traces`: every test gets its programs as the trace cache gives them back."""

from collections import Counter
from unittest import mock

from vecgpu.errors import CompileError

# Why a new process would have to trace again. That is allowed, and the summary counts it.
NOT_CACHED = Counter()


def by_way_of_the_cache():
    from vecgpu.kernel.host import trace_cache

    def compiled(request, compile_env):
        causes = []

        def or_none(attempt):
            try:
                return attempt()
            except Exception as error:
                causes.append(repr(error)[:200])

        with mock.patch.multiple(trace_cache, SLOW=0, _or_none=or_none):
            entries = or_none(lambda: trace_cache._Entries(request))
            try:
                program = entries.trace(compile_env) if entries else compile_env(request)
            except CompileError:
                _report(causes)
                raise
            found = entries and entries.find()
        _report(causes if causes or found else ["no entry fits"])
        return found or program

    return mock.patch.object(trace_cache, "compiled", compiled)


def _report(causes):
    """Not as a warning, which some tests count."""
    NOT_CACHED.update(causes[:1])
