"""Results of any type reach the host in one transfer, as arrays that the trainer owns."""

import sys

import numpy as np
import pytest
import torch
from vecgpu.adapters._host import map_leaves, split_infos, to_host

from tests.cuda.stand_in import GpuTensor, start_counting
from tests.parity import assert_same

RESULTS = (
    {"flags": np.array([True, False, True]), 7: (np.arange(6.0).reshape(2, 3).T,)},
    np.arange(3, dtype=np.int16),
    np.zeros((3, 0), np.float32),
)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_host_arrays_are_copied(convert):
    results = to_host(map_leaves(convert, RESULTS))
    assert_same(results, RESULTS)
    assert not np.shares_memory(results[1], RESULTS[1])


def test_cupy_arrays_cross_together(stand_in):
    arrays = map_leaves(sys.modules["cupy"].array, RESULTS)
    start_counting()
    assert_same(to_host(arrays), RESULTS)
    assert stand_in.waits == 1


def test_gpu_tensors_cross_together(monkeypatch):
    crossed = []

    def cpu(tensor):
        crossed.append(tensor)
        return tensor.as_subclass(torch.Tensor).clone()

    monkeypatch.setattr(GpuTensor, "cpu", cpu)
    monkeypatch.setattr(GpuTensor, "numpy", None)
    tensors = map_leaves(lambda array: torch.from_numpy(array).as_subclass(GpuTensor), RESULTS)
    assert_same(to_host(tensors), RESULTS)
    assert len(crossed) == 1


@pytest.mark.cuda
def test_arrays_come_back_from_a_real_gpu():
    import cupy

    assert_same(to_host(map_leaves(cupy.array, RESULTS)), RESULTS)
    assert_same(to_host(map_leaves(lambda x: torch.from_numpy(x).cuda(), RESULTS)), RESULTS)


def test_each_copy_gets_the_info_keys_that_it_reported():
    first, both = np.array([True, False]), np.array([True, True])
    infos = {
        3: np.array([1.5, 0]),
        "_3": first,
        "_own": np.array([None, "b"], object),
        "__own": ~first,
        "nested": {"unmasked": np.array([4, 5])},
        "_nested": both,
    }
    assert split_infos(infos, 2) == [
        {3: 1.5, "nested": {"unmasked": 4}},
        {"_own": "b", "nested": {"unmasked": 5}},
    ]
