"""Runs a module with every kernel built for AddressSanitizer and UBSan.

python -m tests.fuzz.sanitizers tests.fuzz 0 300
python -m tests.fuzz.sanitizers tests.fuzz.stock_envs
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from vecgpu.device.device import Device
from vecgpu.kernel.backend import build

_COMPILER = (
    "g++ -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    " -fno-sanitize-address-use-after-scope"  # kernels keep no pointers, and it is slow to compile
)


def runtime():
    """ASan's library, if there is one. It must be loaded before Python starts."""
    try:
        path = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    except FileNotFoundError:
        return None
    return path if Path(path).is_absolute() else None


def main():
    if os.environ.get("CXX") != _COMPILER:
        settings = {"CXX": _COMPILER, "LD_PRELOAD": runtime(), "ASAN_OPTIONS": "detect_leaks=0"}
        os.execve(sys.executable, sys.orig_argv, os.environ | settings)
    del os.environ["LD_PRELOAD"], sys.argv[0]  # it would only slow the compiler down
    with (
        # Columns are usually padded, which would hide an access just past the end of one.
        mock.patch.object(Device, "zeros", staticmethod(np.zeros)),
        mock.patch.object(build, "FLAGS", (*build.FLAGS, "-Dalways_inline=")),
    ):
        runpy.run_module(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
