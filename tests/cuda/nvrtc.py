"""Compiles CUDA text without a GPU, and keeps the results in the kernel cache."""

import pickle

import pytest

from vecgpu.kernel.backend import cache

# What CuPy adds to a RawKernel's options.
CUPYS_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


def compile_cuda(text, options, headers_version=""):
    """The cubin, the PTX and the log."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    options = (*options, *CUPYS_OPTIONS)
    key = cache.key_for(text, str(nvrtc.nvrtcVersion()), headers_version, *options)
    entry = cache.find(key) or cache.add(key, pickle.dumps(_compile(nvrtc, text, options)))
    return pickle.loads(entry.read_bytes())


def _compile(nvrtc, text, options):
    """Unlike `cuda.core`, these bindings take options as CuPy gives them."""
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])

    def read(size, contents):
        buffer = bytes(size(program)[1])
        contents(program, buffer)
        return buffer

    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    cubin = read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    ptx = read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode()
    nvrtc.nvrtcDestroyProgram(program)
    return cubin, ptx, log
