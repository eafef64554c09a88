"""Agents get threads of their own only where that cannot change a result."""

from functools import partial

import pytest

import vecgpu
from tests.agents.kernels import envs as samples
from tests.agents.kernels.engines import make
from tests.agents.pool.oracle import follow
from vecgpu.api.checking import kernel_engine_of

DEPENDENT = {
    samples.ReadsNeighbour: "react",
    samples.WritesAnywhere: "act",
    samples.TakesTickets: "act",
    samples.Draws: "observe",
}


@pytest.fixture(autouse=True)
def _short_checks(monkeypatch):
    monkeypatch.setattr("vecgpu.api.checking.STEPS", 40)


@pytest.mark.parametrize(("env", "phase"), DEPENDENT.items())
def test_check_names_the_phase_that_depends_on_the_order(env, phase):
    report = vecgpu.check(env)
    assert not report.ok
    assert f"depends on the order of its agents in `{phase}`" in str(report)
    assert "envs.py" in str(report)


def test_check_catches_it_in_a_small_world_too():
    assert "order of its agents" in str(vecgpu.check(partial(samples.ReadsNeighbour, 2)))


def test_a_sum_passes_with_a_note_that_agents_take_turns():
    report = vecgpu.check(samples.AddsUp)
    assert report.ok
    assert "take turns in the phase of `act`" in str(report)


def test_independent_agents_pass_without_a_note():
    report = vecgpu.check(samples.Visitors, count=11)
    assert str(report).split("\n\n") == [
        "By default, this env runs as a kernel.",
        "Visitors compiles, and matches Python for 40 steps of 2 copies.",
    ]


@pytest.mark.slow_with("stand-in")
@pytest.mark.parametrize("env", [*DEPENDENT, samples.AddsUp, samples.OwnsColumn])
def test_a_kernel_gives_pythons_results_whether_or_not_agents_interfere(engine, env):
    # The stand-in runs threads backwards.
    assert follow(make(engine, env, 3), env, 8) == 3


@pytest.mark.parametrize(
    ("env", "threads"),
    [
        (samples.OwnsColumn, [11, 11]),
        (samples.TakesTickets, [11]),
        (samples.ReadsNeighbour, [11, 11]),
        (samples.Overlaps, []),
    ],
)
def test_each_independent_phase_is_a_launch_with_a_thread_per_agent(stand_in, env, threads):
    with vecgpu.make_parallel_vec(env, 3, device="cuda", output="cupy") as envs:
        launches = kernel_engine_of(envs).recompiler.kernel.source.launches["vg_step"]
    phases = [x.threads_per_copy for x in launches if x.thread.startswith("step_stage")]
    assert [count for count in phases if count > 1] == threads
