"""NVRTC compiles the CUDA text. That needs no GPU, and runs nothing."""

import functools
import re

import pytest

from tests.cuda.envs import Board, Everything, GridWorld
from tests.cuda.nvrtc import compile_cuda
from tests.cuda.statistics import Statistics
from vecgpu.compiler import Request, compile_env, ir
from vecgpu.compiler.env.state import StateTypes
from vecgpu.factory.env_factory import env_factory_for
from vecgpu.kernel.backend import cuda, source
from vecgpu.kernel.host.copies import Copies

CLASSIC = ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"]


@functools.cache
def program_of(env):
    copies = Copies(env_factory_for(env, {}), 4, True)
    return compile_env(Request(copies, True, StateTypes(), False, {}))


@functools.cache
def compiled(env, precision, architecture):
    return compiled_text(source.generate(program_of(env), precision, cuda=True).text, architecture)


def compiled_text(text, architecture):
    """The cubin and the PTX."""
    cubin, ptx, log = compile_cuda(text, (*cuda.OPTIONS, f"-arch={architecture}"))
    assert "nvrtc: warning" not in log, "CuPy overrides one of the options"
    return cubin, ptx


@pytest.mark.slow_with("sm_75", "sm_120", "float32")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("env", [*CLASSIC, GridWorld, Board, Everything])
def test_nvrtc_compiles_both_entry_points(env, precision, architecture):
    cubin, ptx = compiled(env, precision, architecture)
    assert cubin.startswith(b"\x7fELF")
    arguments = source.generate(program_of(env), precision, cuda=True).arguments
    entries = dict(re.findall(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL))
    assert entries.keys() == {"vg_step", "vg_reset"}
    for parameters in entries.values():
        # One struct, in which every member is a word.
        assert re.findall(r"\.param .*\[(\d+)\]", parameters) == [str(8 * len(arguments))]


def test_large_temporaries_are_not_in_local_memory():
    frames = re.findall(r"__local_depot\d+\[(\d+)\]", compiled(Board, "float64", "sm_90")[1])
    temporaries = max(map(ir.local_bytes, (program_of(Board).reset, program_of(Board).step)))
    assert max(map(int, frames), default=0) <= 1024 < temporaries


def test_a_row_of_four_observations_is_one_store():
    assert re.search(
        r"st\.global\.v(4\.[bf]32|2\.b64)", compiled("CartPole-v1", "float64", "sm_90")[1]
    )


def test_two_envs_use_every_operation_and_draw():
    programs = map(program_of, (Everything, Statistics))
    statements = [s for program in programs for s in ir.walk([*program.reset, *program.step])]
    used = {s.op for s in statements if isinstance(s, ir.Compute | ir.Draw)}
    header = source.header("scalar.h").partition("namespace op {")[2].partition("namespace op")[0]
    defined = {*re.findall(r"VG_INLINE \w+ (\w+)\(", header), *re.findall(r"DEFINE\((\w+)", header)}
    defined |= {*re.findall(r" X\((\w+)\)", source.header("scalar.h")), "sin", "cos", "pow_two"}
    draws = {"seed", "unit", "unit_float", "up_to", "up_to<8>", "up_to<16>", "masked_up_to"}
    # Only the headers call these, and `name` is a macro's parameter.
    assert (defined | draws) - used == {"fma", "quarters", "where_odd", "negated_past_half", "name"}
