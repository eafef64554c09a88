"""SciPy's `linear_sum_assignment`, whose answer among equally good ones must be SciPy's too."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import vecgpu
from tests.compiler.toy import Toy, assert_matches
from tests.parity import assert_all_compiled
from vecgpu.compiler.library.third_party import scipy as polyfills


class Dispatcher(Toy):
    def play(self, a):
        costs = self.np_random.integers(a + 1, size=(3, 5)) / 3
        rows, columns = linear_sum_assignment(costs, maximize=a == 2)
        return {"columns": columns, "total": costs[rows, columns].sum()}


def test_it_compiles():
    assert_all_compiled(vecgpu.make_vec(Dispatcher, 19, precision="exact"))
    assert_matches(Dispatcher)


@pytest.mark.parametrize("shape", [(1, 1), (2, 6), (4, 4), (7, 7)])
def test_ties_fall_as_in_scipy(shape, monkeypatch):
    monkeypatch.setattr(polyfills, "leave_to_python_if", lambda *_: None)
    rng = np.random.default_rng(0)
    for levels in [1, 2, 3, 10, 1000] * 60:
        costs = rng.integers(levels, size=shape) / 10
        assert polyfills._columns_for(costs).tolist() == linear_sum_assignment(costs)[1].tolist()
