"""The stand-in's `RawKernel` and `ElementwiseKernel`: the same C text, built for the host."""

import ctypes
import functools
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.cuda.fake_cupy import addressed, empty, memories_of, ndarray
from tests.cuda.fake_driver import Race, driver
from tests.optimisation import UNOPTIMISED
from vecgpu.kernel.backend.build import load_library

_PRELUDE = Path(__file__).with_name("host.h").read_text()
# C++'s special functions take most of the header's time, and CUDA has none of them.
_MATH = "#define _GLIBCXX_BITS_SPECFUN_H\n#include <math.h>"

# Every ElementwiseKernel that has been launched, with its arguments' dtypes and ranks.
launched = {}


class RawKernel:
    def __init__(self, code, name, options=()):
        assert type(options) is tuple
        self._code, self._name = code, name

    def compile(self):
        _raw_library(self._code)

    def __call__(self, grid, block, args, *, stream=None):
        assert type(grid) is type(block) is type(args) is tuple
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= 1024
        library = _raw_library(self._code)
        signature = library[f"{self._name}_signature"]
        signature.restype = ctypes.c_char_p
        codes = signature().decode()
        if len(args) != len(codes):
            raise TypeError(f"{self._name} takes {len(codes)} arguments, not {len(args)}")
        memories = memories_of(*args)
        if codes == "V":
            values, memories = _members(*args, self._code)
        else:
            values = list(map(_word, args, codes))
        words = (ctypes.c_int64 * len(values))(*values)
        launch = functools.partial(library[f"{self._name}_launch"], blocks, threads, words)
        driver.queue(self._name, memories, launch, stream)


def _members(struct, code):
    """The words of vecgpu's `Buffers`, and the memory that they point to."""
    pointers = _pointers_in_buffers(code)
    if type(struct) is not np.ndarray or (struct.size, struct.itemsize) != (1, 8 * len(pointers)):
        raise TypeError("A struct is passed as a NumPy array with one element of its size")
    words, memories = struct.view(np.int64).tolist(), []
    for word, (name, is_pointer) in zip(words, pointers.items(), strict=True):
        if is_pointer:
            if word not in addressed:
                raise TypeError(f"{name} does not point to living memory on a GPU")
            memories.append(addressed[word])
    return words, memories


@functools.cache
def _pointers_in_buffers(code):
    members = re.search(r"#define VG_ARGUMENTS\(X\) (.*)", code)[1]
    return {name: bool(star) for star, name in re.findall(r"X\(\w+(\*?), (\w+)\)", members)}


def _word(value, code):
    if code != "*":
        # CuPy passes a Python number as NumPy's default type, whatever the parameter is.
        if not isinstance(value, np.generic) or value.dtype != np.dtype(code):
            raise TypeError(f"The parameter is a {np.dtype(code)}, and this is {value!r}")
        return int.from_bytes(value.tobytes(), "little")
    if not isinstance(value, ndarray):
        raise TypeError(f"A pointer needs a cupy.ndarray, not {type(value).__name__}")
    if not value.flags.c_contiguous:
        raise TypeError("A RawKernel ignores strides, and this array is not contiguous")
    return value.data.ptr


@functools.cache
def _raw_library(code):
    # `name` is a macro's parameter.
    names = set(re.findall(r"(?:__global__\s+void\s+|VG_KERNEL\()(\w+)", code)) - {"name"}
    exports = " ".join(f"HOST_KERNEL({name})" for name in sorted(names))
    return load_library(f"{_MATH}\n{_PRELUDE}\n{code}\n{exports}\n", UNOPTIMISED)


class _Parameter(NamedTuple):
    name: str
    type: str  # a dtype's name, or one letter for any
    is_raw: bool
    is_output: bool


def _parameters(text, is_output):
    for part in text.split(",") if text else ():
        *keywords, kind, name = part.split()
        if keywords not in ([], ["raw"]):
            raise SyntaxError(f"Unknown keyword in {part!r}")
        if name in ("i", "n") or name.startswith("_"):
            raise ValueError(f"Can not use {name!r} as a parameter name")
        yield _Parameter(name, kind, bool(keywords), is_output)


class ElementwiseKernel:
    def __init__(
        self,
        in_params,
        out_params,
        operation,
        name="kernel",
        reduce_dims=True,
        preamble="",
        **kwargs,
    ):
        assert kwargs.keys() <= {"options"} and type(kwargs.get("options", ())) is tuple
        if not re.fullmatch(r"[a-zA-Z_]\w*", name):
            raise ValueError(f"Invalid kernel name: {name}")
        self.given = in_params, out_params, operation, name, reduce_dims, preamble
        self.kwargs, self.name = kwargs, name
        self._parameters = (*_parameters(in_params, False), *_parameters(out_params, True))
        self._inputs = sum(not p.is_output for p in self._parameters)

    def __call__(self, *args, size=None):
        parameters = self._parameters
        if len(args) not in (self._inputs, len(parameters)):
            raise TypeError(f"Wrong number of arguments for {self.name!r}")
        dtypes = self._dtypes(args)
        shape = self._shape(args, size)
        for parameter, dtype in list(zip(parameters, dtypes, strict=True))[len(args) :]:
            if parameter.is_raw and size is None:
                raise ValueError("Output array size is Undecided")
            args = (*args, empty(shape, dtype))
        views = [_view(*row, shape) for row in zip(args, parameters, dtypes, strict=True)]
        _check_overlaps(parameters, views)
        ranks = tuple(x.ndim if isinstance(x, ndarray) else None for x in args)
        launched.setdefault((self.given, dtypes), (self, dtypes, ranks))

        # Each argument is its address, its size and its strides along the loop's axes.
        words = [len(shape), math.prod(shape), *shape]
        for view, parameter in zip(views, parameters, strict=True):
            strides = [0] * len(shape) if parameter.is_raw else view.strides
            words += [view.ctypes.data, view.size, *strides]
        function = _elementwise_function(parameters, dtypes, self.given[2], self.given[5])

        def launch(_alive=views):
            assert not function((ctypes.c_int64 * len(words))(*words)), "a raw index is outside"

        driver.queue(self.name, memories_of(*args), launch)
        outputs = args[self._inputs :]
        return outputs[0] if len(outputs) == 1 else outputs

    def _dtypes(self, args):
        """Arrays are never cast, and only they decide what a letter stands for."""
        known = {p.type: np.dtype(p.type) for p in self._parameters if len(p.type) > 1}
        for value, parameter in zip(args, self._parameters, strict=False):
            if isinstance(value, ndarray):
                if known.setdefault(parameter.type, value.dtype) != value.dtype:
                    raise TypeError(f"Type is mismatched. {parameter.name} {value.dtype}")
            elif parameter.is_output or parameter.is_raw:
                raise TypeError(f"{parameter.name} must be a cupy.ndarray")
            elif not isinstance(value, int | float | np.generic):
                raise TypeError(f"Unsupported type {type(value)}")
        return tuple(known[p.type] for p in self._parameters)

    def _shape(self, args, size):
        pairs = zip(args, self._parameters, strict=False)
        shapes = [x.shape for x, p in pairs if isinstance(x, ndarray) and not p.is_raw]
        if bool(shapes) == (size is not None):
            raise ValueError("Give 'size' if, and only if, all the arrays are raw")
        return np.broadcast_shapes(*shapes) if shapes else (size,)


def _view(value, parameter, dtype, shape):
    if not isinstance(value, ndarray):
        return np.broadcast_to(np.array(value, dtype), shape)
    if parameter.is_raw:
        assert value.flags.c_contiguous, "the stand-in takes only contiguous raw arrays"
        return value._values
    if parameter.is_output and value.shape != shape:
        raise ValueError("Out shape is mismatched")
    return np.broadcast_to(value._values, shape)


def _check_overlaps(parameters, views):
    """Unlike a ufunc, an ElementwiseKernel does not copy an input that an output overlaps."""
    for written in (view for view, p in zip(views, parameters, strict=True) if p.is_output):
        for other in views:
            is_same = other.__array_interface__ == written.__array_interface__
            if not is_same and np.shares_memory(other, written):
                raise Race("one thread writes what another reads")


def _c_type(dtype):
    if dtype.kind in "iu":
        name = {1: "char", 2: "short", 4: "int", 8: "long long"}[dtype.itemsize]
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {name}"
    return {"?": "bool", "e": "_Float16", "f": "float", "d": "double"}[dtype.char]


@functools.cache
def _elementwise_function(parameters, dtypes, operation, preamble):
    typedefs, arguments = set(), []
    for k, (parameter, dtype) in enumerate(zip(parameters, dtypes, strict=True)):
        if len(parameter.type) == 1:
            typedefs.add(f"typedef {_c_type(dtype)} {parameter.type};")
        kind = ("" if parameter.is_output else "const ") + _c_type(dtype)
        access = "raw" if parameter.is_raw else "element"
        arguments.append(f"auto&& {parameter.name} = _loop.{access}<{kind}>({k}, i);")
    # Most kernels need no header, and build in half the time without.
    needs_math = re.search(r"\b(?!if|for|while|size)[a-z]\w+\(", operation + preamble)
    text = "\n".join(
        [
            _MATH if needs_math else "",
            _PRELUDE,
            *sorted(typedefs),
            preamble,
            "HOST_EXPORT int launch(const long long* words) {",
            "const host::Loop _loop{words}; host::is_out_of_range = false;",
            "for (ptrdiff_t i = _loop.size(); i--;) {",
            *arguments,
            f"{operation};",
            "} return host::is_out_of_range; }",
        ]
    )
    return load_library(text, UNOPTIMISED)["launch"]
