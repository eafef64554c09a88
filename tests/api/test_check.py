"""`vecgpu.check`, and the short run against Python that ends a first compile."""

import math

import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base
from vecgpu.compiler.numeric import ufuncs


@pytest.mark.slow_with("exact", "float32")
@pytest.mark.parametrize("precision", ["float64", "exact", "float32"])
def test_a_matching_env_passes(precision):
    report = vecgpu.check("Acrobot-v1", precision=precision, autoreset_mode="SameStep")
    assert report.ok, report
    assert "AcrobotEnv compiles, and matches Python" in str(report)


def test_rounding_in_a_chaotic_env_is_not_a_difference():
    class Env(Base):
        def push(self, action):
            return math.sin(40 * self.x) - self.x

    assert vecgpu.check(Env).ok


def test_an_env_that_does_not_compile_fails_with_the_reason():
    class Env(Base):
        def push(self, action):
            return len(open(__file__).read())

    report = vecgpu.check(Env)
    assert not report.ok
    assert "open(__file__)" in str(report)


@pytest.fixture
def broken_square_root(monkeypatch, tmp_path):
    """A compiler bug that shows from 30 up."""
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))

    def rule(trace, x):
        return trace.select(trace.op("lt", x, 30), trace.op("sqrt", x), x)

    monkeypatch.setitem(ufuncs.RULES, np.sqrt, rule)


def test_the_report_shows_the_first_difference(broken_square_root):
    class Env(Base):
        def push(self, action):
            self.root = np.sqrt(self.x)
            return 1.0

    report = vecgpu.check(Env)
    assert not report.ok
    assert "at step 31, self.root of copy 0 is" in str(report)


def test_a_first_compile_that_differs_from_python_is_never_used(broken_square_root):
    class Env(Base):
        def push(self, action):
            return np.sqrt(self.x + 100)

    for _ in range(2):
        with pytest.warns(vecgpu.FallbackWarning, match="does not match the Python"):
            assert vecgpu.make_vec(Env, 3).vectorization_mode == "sync"


def test_checking_leaves_global_generators_and_output_alone(capsys):
    class Env(Base):
        def push(self, action):
            print("pushed")
            return np.random.rand()

    np.random.seed(0)
    report = vecgpu.check(Env)
    assert report.ok, report
    assert "`print` is dropped" in str(report)
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert capsys.readouterr().out == ""
