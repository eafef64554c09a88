"""C++ text to a loaded library, with the machine's own compiler."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from vecgpu.errors import RUN_AS_PYTHON, CompileError
from vecgpu.kernel.backend import cache

FLAGS = (
    *("-std=c++17", "-O2", "-ftree-vectorize", "-w", "-fno-exceptions", "-fno-rtti"),
    "-fno-threadsafe-statics",  # with those two, nothing needs C++'s own library
    *("-shared", "-fPIC", "-fvisibility=hidden", "-pthread"),
    "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native",
    # Python rounds after every operation, and calls `pow` even for a square.
    *("-ffp-contract=off", "-fno-builtin", "-fno-math-errno", "-fno-trapping-math"),
)
# Beyond this, about 15,000 operations, -O2 would take minutes.
LONGEST_FULLY_OPTIMISED = 1 << 20


class NoCompiler(CompileError):
    pass


def load_library(text: str, extra_flags: tuple[str, ...] = ()) -> ctypes.CDLL:
    """Build it, unless the cache has it. `extra_flags` override `FLAGS`."""
    command, flags = find_compiler(), (*FLAGS, *extra_flags)
    key = cache.key_for(text, _fingerprint(command), *flags)
    if len(text) > LONGEST_FULLY_OPTIMISED:
        flags = (*FLAGS, "-O1", "-fno-tree-vectorize", *extra_flags)
    try:
        return ctypes.CDLL(str(cache.find(key) or cache.add(key, _compile(command, flags, text))))
    except TimeoutError:  # from the caller's own alarm
        raise
    except OSError as error:  # a full disk, or one that is mounted `noexec`
        raise CompileError(
            f"The kernel cannot be stored in {cache.directory()} and loaded from there: {error}. "
            f"Set VECGPU_CACHE_DIR to another folder, or {RUN_AS_PYTHON}."
        ) from error


def find_compiler() -> tuple[str, ...]:
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise _no_compiler(f"CXX is not a command ({error})") from None
    for name in chosen[:1] or ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return (path, *chosen[1:])
    if not chosen and (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        return str(Path(zig.origin).with_name("zig")), "cc"
    raise _no_compiler(f"CXX names {chosen[0]}, which is missing" if chosen else "none is on PATH")


def _no_compiler(cause: str) -> NoCompiler:
    return NoCompiler(
        f"Kernels for the CPU need a C++ compiler, and {cause}. "
        f'Install g++ or clang++, or vecgpu\'s "compiler" extra (pip install ziglang), or set CXX, '
        f"or {RUN_AS_PYTHON}."
    )


@functools.cache
def _fingerprint(command: tuple[str, ...]) -> str:
    """The compiler's predefined macros name its version and this CPU's model and features."""
    try:
        run = _run([*command, *FLAGS, "-dM", "-E", "-x", "c++", "-"], "")
    except TimeoutError:  # from the caller's own alarm
        raise
    except OSError as error:  # made for another machine, or a script without its interpreter
        raise _no_compiler(f"{command[0]} does not start: {error.strerror}") from None
    if run.returncode:
        said = run.stderr.strip()[-300:] or f"its exit status is {run.returncode}"
        raise _no_compiler(f"{command[0]} does not work: {said}")
    return "\n".join([*command, *sorted(run.stdout.splitlines())])


def _compile(command: tuple[str, ...], flags: tuple[str, ...], text: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        run = _run([*command, *flags, "-x", "c++", "-", "-o", str(library), "-lm"], text)
        if run.returncode:
            raise CompileError(
                f"{command[0]} rejected the generated code. Try another compiler with CXX, "
                f"or {RUN_AS_PYTHON}.\n{run.stderr[:4000]}"
            )
        return library.read_bytes()


def _run(command: list[str], text: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)
