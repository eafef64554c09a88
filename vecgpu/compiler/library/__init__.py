"""The functions that compiled code may call, a module for each library.

`load` fills the tables. Each entry takes the trace, then the call's own arguments.
"""


def load() -> None:
    from vecgpu.compiler.library import (  # noqa: F401
        builtins_,
        containers,
        global_random,
        math_,
        numpy_arrays,
        numpy_math,
        output,
        random_,
        reductions,
        spaces_,
    )
