"""The functions that compiled code may call, a module for each library.

`load` fills the tables. Each entry takes the trace, then the call's own arguments. A recipe
is an entry written as plain Python, which is compiled like the env's own code (`inlined.py`).
"""

import importlib
import pkgutil


def load() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
