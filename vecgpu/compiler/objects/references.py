"""Objects by reference, as Python sees them: their construction and their fields."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from vecgpu.compiler.tracing import arenas
from vecgpu.compiler.tracing.trace import Trace, temporarily
from vecgpu.compiler.values.kinds import Entries, Instance, Keywords, Ref, Value


def new(trace: Trace, cls: type, contents: Keywords) -> Ref:
    ref = arenas.allocate(trace, cls)
    arenas.initialise(trace, ref, contents)
    return ref


def construct(trace: Trace, cls: type, initialise: Callable[[Ref], Value]) -> Ref:
    """The fields are kept in a draft until `__init__` ends, so no row needs a tag for "unset"."""
    ref, draft = arenas.allocate(trace, cls), trace.new(Instance(cls), Entries((), ()))
    run = partial(initialise, ref)
    with temporarily(trace.objects, drafts=trace.objects.drafts | {ref: draft}):
        if trace.handlers:
            message = f"a kernel cannot keep a `{cls.__name__}` whose `__init__` raised"
            trace.catching(BaseException, run, partial(trace.fault, RuntimeError, message))
        else:
            run()
    trace.dispatch(lambda x: arenas.initialise(trace, ref, x.as_dict()), trace.contents(draft))
    trace.flow.slots.pop(draft, None)
    return ref


def holder(trace: Trace, ref: Ref) -> Ref | Instance:
    """What has the object's fields now."""
    drafts = trace.objects.drafts
    if ref in drafts:
        return drafts[ref]
    for other in (x for x in drafts if x.cls is ref.cls):
        message = "a kernel cannot reach an object by a second name while its `__init__` runs"
        trace.fault_if(trace.op("eq", ref.handle, other.handle), RuntimeError, message)
    return ref
