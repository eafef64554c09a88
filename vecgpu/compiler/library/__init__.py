"""The functions that compiled code may call, a module for each library.

`load` fills the registry. An entry either builds IR, and takes the trace before the call's own
arguments, or is a polyfill: plain Python that is compiled like the env's own code.
"""

import importlib
import pkgutil


def load() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
