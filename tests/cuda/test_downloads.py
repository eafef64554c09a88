import numpy as np
import pytest

import vecgpu
from tests.conformance.envs import Walk


@pytest.mark.parametrize("copy", [True, False])
def test_numpy_results_leave_the_gpu_in_one_transfer_a_step(stand_in, copy):
    keywords = {"output": "numpy", "autoreset_mode": "SameStep", "max_episode_steps": 2}
    envs = vecgpu.make_vec(Walk, 4, device="cuda", copy=copy, **keywords)
    envs.reset(seed=0)
    for step in range(4):
        stand_in.forget_accounts()
        *_, truncations, infos = envs.step(envs.action_space.sample())
        assert [name for name, _ in stand_in.log].count("download") == 1
        assert step % 2 == 0 or ("final_obs" in infos and np.any(truncations))
