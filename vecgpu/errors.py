"""The errors and warnings that vecgpu adds to Python's and Gymnasium's."""

from __future__ import annotations

from gymnasium.error import UnregisteredEnv

# The way out that a CompileError offers.
RUN_AS_PYTHON = 'pass vectorization_mode="sync" or "async" to run this env as Python'


class CompileError(Exception):
    """An env cannot become a kernel. The message gives the line, the reason and a way out."""


class FallbackWarning(UserWarning):
    """The default mode runs an env as Python, or on the CPU, and says why."""


class WorkerError(RuntimeError):
    """A worker process or Ray actor died or timed out. `reset()` replaces it."""


class HasAgentsError(TypeError):
    """`make_vec` was given a multi-agent env, which needs `make_parallel_vec`."""


class PettingZooIdError(HasAgentsError, UnregisteredEnv):
    """To a caller that expects Gymnasium's errors, the id is unregistered."""


def is_kernels_failure(error: BaseException) -> bool:
    """Whether the env may still run as Python. An error inside the compiler itself counts."""
    odd = AttributeError, TypeError, ValueError, LookupError, OverflowError, AssertionError
    return isinstance(error, (CompileError, RecursionError, *odd))


def reason_for(error: BaseException) -> str:
    return str(error) if isinstance(error, CompileError) else f"Compiling failed: {error!r}"


def blame_copy(error: BaseException, index: int) -> None:
    """Add the copy's index to an env's own exception, keeping its type and traceback."""
    label = f"in copy {index} of the vector env"
    if not error.args:
        error.args = (label,)
    elif error.args == (str(error),):
        error.args = (f"{error} ({label})",)
    if label not in str(error):
        # Its arguments are data that a handler may read. `add_note` needs Python 3.11.
        vars(error).setdefault("__notes__", []).append(label)
