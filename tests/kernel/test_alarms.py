"""The caller's own timeout passes through a compile, and does not make the env run as Python."""

import pytest

import vecgpu
from tests.kernel.envs import Base
from vecgpu.compiler.env import passes
from vecgpu.kernel.backend import build


@pytest.mark.parametrize(("holder", "name"), [(passes.Passes, "run"), (build.ctypes, "CDLL")])
def test_a_timeout_is_not_taken_for_a_refusal(holder, name, monkeypatch):
    def ring(*args):
        raise TimeoutError("the alarm")

    monkeypatch.setattr(holder, name, ring)
    with pytest.raises(TimeoutError, match="the alarm"):
        vecgpu.make_vec(Base, 3)
