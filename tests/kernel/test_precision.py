"""Why a comparison at "exact" usually speaks for the default precision too."""

import re
import sys
from pathlib import Path

import pytest

import vecgpu
from tests.kernel.envs import Base
from tests.parity import depends_on_precision
from tests.scripts import ROOT
from vecgpu.kernel.backend import build

pytestmark = pytest.mark.optimised


def is_built_alike(env):
    """Whether the two precisions give the same library, and whether `parity` expects them to."""
    made = [vecgpu.make_vec(env, 3, "kernel", precision=x) for x in ("exact", "float64")]
    sources = [envs._engine.recompiler.kernel.source for envs in made]
    exact, default = (Path(build.load_library(x.text)._name).read_bytes() for x in sources)
    return exact == default, not depends_on_precision(sources[0].own_text)


@pytest.mark.skipif(sys.platform != "linux", reason="other linkers stamp each build")
@pytest.mark.parametrize(
    ("env", "expected"), [(Base, True), ("FrozenLake-v1", True), ("MountainCar-v0", False)]
)
def test_the_precisions_differ_only_for_an_env_that_approximates(env, expected):
    assert is_built_alike(env) == (expected, expected)


def test_only_angles_and_squares_are_approximated():
    runtime = "".join(path.read_text() for path in ROOT.glob("vecgpu/kernel/runtime/*.h"))
    before_each_use = runtime.split("VG_EXACT")[:-1]
    functions = [re.findall(r"VG_INLINE \S+ (\w+)\(", text)[-1] for text in before_each_use]
    assert functions == ["of_angle", "pow_two"]
