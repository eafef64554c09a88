"""The stand-in is as strict as CuPy, and is called as the installed CuPy is."""

import functools
import inspect
import re
import sys

import numpy as np
import pytest
import torch

from tests.cuda import fake_cupy as fake
from tests.cuda.fake_driver import Race
from tests.cuda.stand_in import as_tensor, heeds_record_stream
from vecgpu.core import devices
from vecgpu.kernel.backend.cuda import MAX_ARGUMENTS, _by_value

pytestmark = pytest.mark.usefixtures("stand_in")

cupy = pytest.importorskip("cupy")

KERNELS = """
namespace vg {
extern "C" __global__ void vg_step(long long* out, long long n) { out[threadIdx.x] = n; }
extern "C" __global__ void vg_reset() {}
}
"""


def public(holder):
    return [name for name, _ in vars(holder).items() if not name.startswith("_")]


FUNCTIONS = [
    *("empty", "zeros", "zeros_like", "array", "from_dlpack", "RawKernel"),
    *("ndarray.__dlpack__", "cuda.get_current_stream", "cuda.alloc_pinned_memory"),
    *("cuda.Device", "cuda.Device.synchronize", "cuda.Stream", "RawKernel.compile"),
    *("cuda.UnownedMemory", "cuda.MemoryPointer", "cuda.get_allocator", "cuda.using_allocator"),
    *(f"cuda.driver.{name}" for name in public(fake.cuda.driver)),
    *("ElementwiseKernel", "concatenate", "stack", "where"),
    *(f"ndarray.{name}" for name in public(fake.ndarray) if name != "data"),
    *(f"cuda.Stream.{name}" for name in public(fake.cuda.Stream) if name != "null"),
    *(f"cuda.runtime.{name}" for name in public(fake.cuda.runtime)),
]


def parameters(module, path):
    """Those that may be given by position, the keyword-only ones, and how many are required."""
    function = module
    for name in path.split("."):
        function = getattr(function, name)
    try:
        found = inspect.signature(function).parameters.values()
        parts = [str(p.replace(annotation=p.empty)) for p in found]
        keywords = [p.name for p in found if p.kind is p.KEYWORD_ONLY]
        parts.insert(len(parts) - len(keywords), "*")
    except ValueError:  # Cython puts it in the docstring, with C types
        inside = re.search(r"\((.*?)\)(?: ->|$)", function.__doc__.splitlines()[0])[1]
        parts = [part.split()[-1] for part in inside.replace("()", "0").split(", ") if part]
    parts = [part for part in parts if part != "self" and not part.startswith("**")]
    end = next((at for at, part in enumerate(parts) if part.startswith("*")), len(parts))
    names = [part.partition("=")[0] for part in parts]
    return names[:end], set(names[end:]) - {"*"}, sum("=" not in part for part in parts[:end])


@pytest.mark.parametrize("path", FUNCTIONS)
def test_cupy_accepts_every_call_that_the_stand_in_does(path):
    ours, our_keywords, our_required = parameters(fake, path)
    theirs, their_keywords, their_required = parameters(cupy, path)
    assert ours == theirs[: len(ours)]
    assert our_keywords <= {*theirs, *their_keywords}
    assert our_required >= their_required


def test_cupy_hands_a_launchs_stream_and_struct_to_the_driver():
    """`stream` is not in the signature that CuPy publishes, so this follows a call down."""

    class Loaded(cupy.RawKernel):
        kernel = cupy.cuda.Function.__new__(cupy.cuda.Function)

    class Asked(Exception):
        pass

    class Stream:
        @property
        def ptr(self):
            raise Asked

    launch = functools.partial(Loaded("", "vg_step"), (1,), (1,))
    with pytest.raises(Asked):
        launch((), stream=Stream())
    # Arguments are packed in order, so it has taken the struct when it refuses the text.
    with pytest.raises(TypeError, match="str"):
        launch((*_by_value(np.zeros(MAX_ARGUMENTS, np.int64)), ""), stream=cupy.cuda.Stream.null)


def test_cupy_has_the_stand_ins_attributes():
    assert set(dir(cupy.cuda.Device)) >= {"id", *public(fake.cuda.Device)}
    assert set(dir(cupy.ndarray)) >= set(public(fake.zeros(1))) - {"memory"}
    assert set(dir(cupy.cuda.MemoryPointer)) >= set(public(fake.zeros(1).data))


def test_cupy_itself_builds_arrays_in_torchs_memory(monkeypatch):
    """Making arrays and views touches no memory, so the real CuPy does it without a GPU."""
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        with cupy.cuda.using_allocator(functools.partial(devices.torch_memory, index=0)):
            array = cupy.empty((4, 6), np.int16)
        whole, part = devices.as_tensor(array), devices.as_tensor(array[1:, 2::3].T)
    del array
    whole[...] = torch.arange(24).reshape(4, 6)
    assert part.tolist() == [[8, 14, 20], [11, 17, 23]]
    assert heeds_record_stream(whole) and heeds_record_stream(part)
    assert not heeds_record_stream(as_tensor(fake.from_dlpack(whole.__dlpack__())))


def test_the_host_and_the_device_do_not_mix():
    array, host = fake.zeros(3), np.zeros(3)
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(array)
    with pytest.raises(TypeError, match="Implicit conversion"):
        host[:] = array
    with pytest.raises(ValueError, match="non-scalar"):
        array[...] = host
    with pytest.raises(TypeError, match="Unsupported"):
        _ = array != host
    with pytest.raises(ValueError, match="Unsupported"):
        fake.array(np.array([None]))
    with fake.cuda.Device(1), pytest.raises(ValueError, match="another device"):
        array.fill(1)


def test_empty_arrays_hold_garbage():
    assert fake.empty(3, np.int64).get().all()


def test_kernel_arguments_must_be_exactly_right():
    kernel, out, seven = fake.RawKernel(KERNELS, "vg_step"), fake.zeros(4, np.int64), np.int64(7)
    wrong = [(out,), (out, seven, seven), (out, np.int32(7)), (out, 7.0), (out, out)]
    for arguments in [*wrong, (out.get(), seven), (out[::2], seven), (seven, seven)]:
        with pytest.raises(TypeError):
            kernel((1,), (2,), arguments)
    kernel((1,), (3,), (out, seven))
    assert out.tolist() == [7, 7, 7, 0]
    with pytest.raises(AssertionError, match="outside an array"):
        kernel((1,), (5,), (out, seven))


def test_a_structs_pointers_must_be_to_living_memory():
    code = """#define VG_ARGUMENTS(X) X(i64, n) X(i64*, out)
    struct Buffers { long long n, *out; };
    extern "C" __global__ void put(Buffers b) { *b.out = b.n; }"""
    kernel, out = fake.RawKernel(code, "put"), fake.zeros(1, np.int64)
    struct = _by_value(np.array([7, out.data.ptr]))
    kernel((1,), (1,), struct)
    assert out.tolist() == [7]
    with pytest.raises(TypeError, match="of its size"):
        kernel((1,), (1,), _by_value(np.array([7])))
    del out
    with pytest.raises(TypeError, match="out does not point"):
        kernel((1,), (1,), struct)


def test_a_stream_that_has_not_waited_races():
    array, side = fake.zeros(3), fake.cuda.Stream()
    with side:
        with pytest.raises(Race):
            array.fill(1)
        side.wait_event(fake.cuda.Stream.null.record())
        array.fill(1)
        assert array.tolist() == [1, 1, 1]


def test_a_raw_kernel_may_have_any_name_and_narrow_scalars():
    code = """extern "C" __global__ void scale(float* out, float by, int count) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < count) out[i] = by * i;
    }"""
    out = fake.zeros(4, np.float32)
    fake.RawKernel(code, "scale")((2,), (2,), (out, np.float32(-0.5), np.int32(3)))
    assert out.tolist() == [0, -0.5, -1, 0]


def test_an_elementwise_kernel_broadcasts_and_follows_strides():
    kernel = fake.ElementwiseKernel("T x, T y, float64 by", "T z", "z = (x + y) * by + i")
    x, y = np.arange(12.0).reshape(3, 4), np.arange(3.0)[:, None]
    found = kernel(fake.array(x)[:, ::-2], fake.array(y), 2).get()
    np.testing.assert_array_equal(found, (x[:, ::-2] + y) * 2 + np.arange(6).reshape(3, 2))


def test_elementwise_arguments_must_be_exactly_right():
    kernel, x = fake.ElementwiseKernel("T x, int64 k", "T y", "y = x + k"), fake.zeros(4)
    narrow = fake.zeros(4, np.float32)
    for arguments in [(x,), (x, x), (x, 1, narrow), (x.get(), 1), (x, [1]), (x, 1, 0.0)]:
        with pytest.raises(TypeError):
            kernel(*arguments)
    for call in (lambda: kernel(x, 1, x[:1]), lambda: kernel(x, 1, size=4)):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(Race):
        kernel(x[1:], 1, x[:-1])
    assert kernel(x, 1, x).tolist() == [1] * 4


def test_a_raw_index_must_be_inside_its_array():
    kernel, x = fake.ElementwiseKernel("raw T x", "raw T y", "y[i] = x[i + 1]"), fake.zeros(4)
    assert kernel(x, size=3).tolist() == [0] * 3
    with pytest.raises(AssertionError, match="outside"):
        kernel(x, size=4)


def test_a_tensor_over_its_memory_is_on_the_gpu(stand_in):
    tensor = as_tensor(fake.zeros(3))
    assert tensor.is_cuda and tensor[1:].is_cuda and not torch.zeros(3).is_cuda
    with pytest.raises(TypeError, match="can't convert"):
        tensor.numpy()
    tensor.numpy(force=True)
    assert stand_in.waits == 1
    with fake.cuda.Stream(), pytest.raises(Race):
        fake.from_dlpack(tensor.__dlpack__()).fill(1)
