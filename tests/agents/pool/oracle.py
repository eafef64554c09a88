"""Plain PettingZoo envs, one for each world, stepped beside a batch and compared with it."""

from functools import partial

import numpy as np
from gymnasium.vector import AutoresetMode

from tests.conformance.engines import on_host


def at(batch, world):
    if isinstance(batch, dict):
        return {key: at(part, world) for key, part in batch.items()}
    return batch[world]


def assert_equal(ours, theirs, tolerance=0.0):
    """`theirs` is None where zeros are expected."""
    if isinstance(ours, dict):
        assert theirs is None or ours.keys() == theirs.keys()
        for key, part in ours.items():
            assert_equal(part, theirs and theirs[key], tolerance)
    elif theirs is None:
        assert not np.any(ours)
    elif tolerance and np.asarray(ours).dtype.kind == "f":
        assert np.shape(ours) == np.shape(theirs)
        if not np.array_equal(ours, theirs):  # much quicker
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    else:
        assert np.shape(ours) == np.shape(theirs)
        assert np.array_equal(ours, np.asarray(theirs, np.asarray(ours).dtype)), (ours, theirs)


def reported(infos, world):
    """One world's info, from batched infos with their masks."""
    return {
        key: reported(value, world) if isinstance(value, dict) else value[world]
        for key, value in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][world] and not key.startswith("final_")
    }


def follow(envs, factory, steps, seed=3, tolerance=0.0, has_state=True):
    """Returns how many worlds ended."""
    same = partial(assert_equal, tolerance=tolerance)
    mode, agents = envs.autoreset_mode, envs.possible_agents
    singles = [factory() for _ in range(envs.num_envs)]
    for index, agent in enumerate(agents):
        envs.action_space(agent).seed(index)

    def check_shown(world, observations, infos, seen, told):
        alive = on_host(envs.alive)
        for agent in agents:
            same(at(observations[agent], world), seen.get(agent))
            same(reported(infos[agent], world), told.get(agent, {}))
            assert alive[agent][world] == (agent in singles[world].agents)

    shown = on_host(envs.reset(seed=seed))
    for world, single in enumerate(singles):
        check_shown(world, *shown, *single.reset(seed=seed + world))
    endings = 0
    for _ in range(steps):
        actions = {agent: envs.action_space(agent).sample() for agent in agents}
        observations, *numbers, infos = on_host(envs.step(actions))
        for world, single in enumerate(singles):
            if single.agents:
                seen, *expected, told = single.step({a: actions[a][world] for a in single.agents})
                endings += not single.agents
            else:
                (seen, told), expected = single.reset(), [{}, {}, {}]
            for agent in agents:
                for ours, theirs in zip(numbers, expected, strict=True):
                    same(ours[agent][world], theirs.get(agent))
                has_left = numbers[1][agent][world] or numbers[2][agent][world]
                is_final = "_final_obs" in infos[agent] and infos[agent]["_final_obs"][world]
                assert is_final == (has_left and mode is AutoresetMode.SAME_STEP)
                if is_final:
                    same(at(infos[agent]["final_obs"], world), seen[agent])
                    same(reported(infos[agent]["final_info"], world), told[agent])
                elif "final_info" in infos[agent]:
                    assert not reported(infos[agent]["final_info"], world)
            if mode is AutoresetMode.SAME_STEP and not single.agents:
                seen, told = single.reset()
            check_shown(world, observations, infos, seen, told)
        ended = sum(on_host(envs.alive).values()) == 0
        if mode is AutoresetMode.DISABLED and ended.any():
            shown = on_host(envs.reset(options={"reset_mask": ended}))
            for world in np.flatnonzero(ended):
                check_shown(world, *shown, *singles[world].reset())
    if has_state:
        same(on_host(envs.state()), np.stack([single.state() for single in singles]))
    return endings
