"""Which kernels the tests build with the optimiser, which takes most of a cold run's time.

Most tests are about what vecgpu makes of some Python, and an unoptimised build shows that too.
Tests of the stock envs, SIMD, threads and the vector API are marked `optimised`, and get exactly
what users get. So does a share of all other kernels. `pytest --optimised` marks every test so.
"""

import zlib
from unittest import mock

from vecgpu.kernel.backend import build, cpu

UNOPTIMISED = ("-O0", "-Dalways_inline=")
_ONE_OPTIMISED_IN = 6


def mostly_unoptimised():
    """A context in which a kernel's text decides how it is built, so that it is built once."""

    def load_library(text):
        is_chosen = zlib.crc32(text.encode()) % _ONE_OPTIMISED_IN == 0
        return build.load_library(text, () if is_chosen else UNOPTIMISED)

    return mock.patch.object(cpu, "load_library", load_library)
