"""The conformance suite, less the cases that need Gymnasium's ids or an env for each copy."""

import pytest

from tests.array_env.envs import SingleWalk
from tests.conformance import (
    test_actions,
    test_episodes,
    test_life_cycle,
    test_results,
    test_snapshots,
)

MODULES = test_actions, test_episodes, test_life_cycle, test_results, test_snapshots
LEFT_OUT = {
    "test_a_reset_restarts_the_time_limit_and_cancels_an_autoreset",
    "test_falling_on_the_last_allowed_step_terminates_and_truncates",
    "test_each_vector_env_reports_its_own_autoreset_mode",
    "test_the_next_step_sees_a_changed_config",
    "test_a_fault_names_its_copy_and_line_and_a_reset_recovers",
    "test_a_fault_in_a_reset_names_its_copy_and_another_reset_recovers",
    "test_a_snapshot_of_another_env_or_size_is_refused_with_nothing_changed",
    "test_a_snapshot_mends_an_env_that_has_raised",
    "test_strings_travel_as_object_arrays",
}

for module in MODULES:
    cases = {name for name in vars(module) if name.startswith("test_")} - LEFT_OUT
    globals().update({name: getattr(module, name) for name in sorted(cases)})


@pytest.fixture(autouse=True)
def oracle_draws_as_an_array_env_does(monkeypatch):
    for module in MODULES:
        monkeypatch.setattr(module, "Walk", SingleWalk)
    monkeypatch.setattr(test_snapshots, "awaiting_a_reset", awaiting_a_reset)


def awaiting_a_reset(engine, mode="NextStep"):
    """The suite's own relies on Gymnasium's draws to end only some copies."""
    envs = engine.make(SingleWalk, 5, autoreset_mode=mode, max_episode_steps=4)
    envs.reset(seed=3)
    envs.set_attr("x", [0.0, 9.0, 0.0, -9.0, 0.0])
    return envs, test_snapshots.play(envs, 1)[1]
