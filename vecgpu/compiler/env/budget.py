"""How much tracing an env is worth when Python could simply run it.

Work is counted and not timed, so that whether an env compiles never depends on the machine.
"""

from __future__ import annotations

from dataclasses import dataclass

from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.tracing.trace import Trace

# In traced statements. Past the first, nothing is tried again on the mere chance that it helps.
FOR_RETRIES = 30_000
IN_ALL = 150_000
# To emit this many takes about as long as to trace a statement.
_OPERATIONS_PER_STATEMENT = 8


@dataclass
class Budget:
    is_limited: bool
    spent: int = 0

    @property
    def is_spent(self) -> bool:
        return self.is_limited and self.spent > FOR_RETRIES

    def spend(self, trace: Trace) -> None:
        self.spent += trace.statements_run + trace.emitted // _OPERATIONS_PER_STATEMENT

    def allows_retry(self, why: Unsupported) -> bool:
        """Another attempt compiles less of `reset`, which does not make `step` smaller."""
        is_hopeless = self.is_limited and isinstance(why, TooLarge) and why.method == "step"
        return not (is_hopeless or self.is_spent)

    def check(self) -> None:
        if self.is_limited and self.spent > IN_ALL:
            raise Unsupported(
                f"Tracing it takes more than the limit of {IN_ALL:,} statements",
                'Pass vectorization_mode="kernel" to wait for it',
            )
