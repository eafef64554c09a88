"""RLlib's runners store what plain Gymnasium gives. Ray is imported only inside the fixture."""

import importlib
import pickletools
import re
import runpy

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

import vecgpu
from tests.adapters.rllib_tools import (
    ROOT,
    configure,
    downloads_in_three_steps,
    in_each_copy,
    new_config,
    new_runner,
    run_example,
)
from tests.array_env.envs import ThreeSteps as ArrayThreeSteps
from tests.conformance.envs import ThreeSteps
from tests.parity import assert_same

pytestmark = [pytest.mark.usefixtures("ray_cluster"), pytest.mark.gymnasium_version]


def replay(envs, chunks, first_seed, tolerance=0.0):
    """Each copy's stored chunks against a plain env. Returns the endings that occurred."""
    endings = set()
    for index, (env, own) in enumerate(zip(envs, chunks, strict=True)):
        seed = first_seed + index
        for chunk in own:
            if chunk.t_started == 0:
                observation, info = env.reset(seed=seed)
                seed = None
            for step in range(len(chunk) + 1):
                assert_same(chunk.get_observations(step), observation, tolerance)
                assert chunk.get_infos(step) == info
                if step < len(chunk):
                    observation, reward, *flags, info = env.step(chunk.get_actions(step))
                    assert chunk.get_rewards(step) == pytest.approx(reward, abs=tolerance, rel=0)
            assert [chunk.is_terminated, chunk.is_truncated] == flags
            endings.add(tuple(flags))
        assert seed is None
    return endings


def assert_stores_cartpole(first_seed, tolerance=0.0, worker_index=0, **keywords):
    config = configure(new_config(), "CartPole-v1", 5, max_episode_steps=20, **keywords)
    with new_runner(config, worker_index) as runner:
        chunks = in_each_copy(runner, calls=4, num_timesteps=100)
    envs = [gym.make("CartPole-v1", max_episode_steps=20) for _ in chunks]
    assert replay(envs, chunks, first_seed, tolerance) >= {(0, 0), (1, 0), (0, 1)}


@pytest.mark.parametrize("mode", ["kernel", "sync", "async", "ray"])
def test_stored_transitions_equal_a_replay_in_gymnasium(mode):
    assert_stores_cartpole(3, vectorization_mode=mode, precision="exact", num_workers=1)


def test_a_device_still_gives_rllib_numpy_arrays():
    assert_stores_cartpole(3 + 2 * 5, worker_index=2, device="cpu", precision="exact")


def test_a_cuda_kernel_is_sampled_with_one_transfer_a_step(stand_in, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # RLlib's model stays put
    assert_stores_cartpole(3, tolerance=1e-6, device="cuda")
    config = configure(new_config(), "CartPole-v1", 5, max_episode_steps=20, device="cuda")
    assert downloads_in_three_steps(config, stand_in) == 3


@pytest.mark.cuda
def test_a_cuda_kernel_is_sampled():
    assert_stores_cartpole(3, tolerance=1e-5, device="cuda")


def test_an_array_env_in_torch_equals_a_replay_of_its_single_twin():
    with new_runner(configure(new_config(), ArrayThreeSteps, 2, library="torch")) as runner:
        chunks = in_each_copy(runner, calls=2, num_timesteps=8)
    twins = [gym.wrappers.TransformAction(ThreeSteps(), lambda _: 0, None) for _ in chunks]
    assert (1, 0) in replay(twins, chunks, 3)  # the action matters to neither, but 2 would raise


class Corridor(gym.Env):
    """Written for RLlib, with structured actions and infos that `DictInfoToList` would lose."""

    observation_space = spaces.Box(-99, 99, (1,))
    action_space = spaces.Dict(go=spaces.Discrete(2), far=spaces.Box(0, 1, (1,)))

    def __init__(self, config=None):
        self.length = config["length"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.random()
        return np.float32([self.place]), {"_start": self.place}

    def step(self, action):
        self.place += int(action["go"])
        info = {7: {"note": "moved"}} if action["go"] else {}
        return np.float32([self.place]), -1.0, self.place > self.length, False, info


@pytest.mark.parametrize("id", [Corridor, lambda env_config: Corridor(env_config), "corridor"])
def test_an_env_written_for_rllib_gets_env_config(id):
    importlib.import_module("ray.tune").register_env("corridor", lambda given: Corridor(given))
    config = new_config().environment(env_config={"length": 3})
    with new_runner(configure(config, id, 3, vectorization_mode="sync")) as runner:
        chunks = in_each_copy(runner, calls=2, num_timesteps=60)
    assert (1, 0) in replay([Corridor({"length": 3}) for _ in chunks], chunks, 3)


@pytest.mark.parametrize(("keywords", "length"), [({}, 4), ({"cfg": (("length", 6),)}, 6)])
def test_an_empty_env_config_replaces_neither_a_default_nor_a_keyword(keywords, length):
    def factory(cfg=(("length", 4),)):
        return Corridor(dict(cfg))

    config = configure(new_config(), factory, 1, vectorization_mode="sync", **keywords)
    with new_runner(config) as runner:
        assert runner.env.unwrapped.get_attr("length") == (length,)


class Echo(gym.Env):
    """Shows the actions that it gets."""

    observation_space = spaces.Box(-99, 99, (5,))
    action_space = spaces.Dict(
        a=spaces.Box(np.float32([0, -5]), np.float32([0.5, 7])),
        b=spaces.Tuple([spaces.Discrete(2), spaces.Box(-0.5, 0.25, (1,))]),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(5, np.float32), {}

    def step(self, action):
        observation = np.float32(spaces.flatten(self.action_space, action))
        return observation, 0.0, self.np_random.random() < 0.2, False, {}


def halve_actions(*_):
    from ray.rllib.connectors.connector_v2 import ConnectorV2

    def halve(action, *_):
        return action | {"a": action["a"] / 2}

    class Halve(ConnectorV2):
        def __call__(self, *, batch, **_):
            self.foreach_batch_item_change_in_place(batch, "actions", halve)
            return batch

    return Halve()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"normalize_actions": False, "clip_actions": True},
        {"normalize_actions": False},
        {"_model_config": {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4}},
        {"_module_to_env_connector": halve_actions},
    ],
    ids=["unsquashed", "clipped", "unscaled", "recurrent", "own-connector"],
)
def test_actions_and_model_outputs_equal_those_of_rllibs_own_runner(settings, monkeypatch):
    def stored(config):
        vars(config).update(settings)
        with new_runner(config) as runner:
            chunks = runner.sample(num_timesteps=40)
        outputs = [{k: x.get_extra_model_outputs(k) for k in x.extra_model_outputs} for x in chunks]
        return outputs, [(x.get_observations(), x.get_actions()) for x in chunks]

    is_recurrent = "_model_config" in settings
    id = "Pendulum-v1" if is_recurrent else "Echo-v0"  # RLlib's LSTM cannot act in Echo's space
    monkeypatch.setitem(gym.registry, "Echo-v0", EnvSpec("Echo-v0", Echo))
    theirs = stored(new_config().environment(id).env_runners(num_envs_per_env_runner=3))
    assert ("state_out" in theirs[0][0]) == is_recurrent
    assert_same(stored(configure(new_config(), id, 3, vectorization_mode="sync")), theirs)


def test_evaluation_keeps_its_copies_and_may_change_the_env():
    def described(config):
        with new_runner(config) as runner:
            envs = runner.env.unwrapped
            return envs.spec.id, envs.num_envs, envs.get_attr("goal_velocity")[0]

    config = new_config().environment(env_config={"goal_velocity": 1})
    config.env_runners(num_envs_per_env_runner=2)
    for num_envs in 9, 6:
        configure(config, "MountainCar-v0", num_envs, vectorization_mode="sync")
    other = "MountainCarContinuous-v0"
    config.evaluation(evaluation_config={"env": other, "env_config": {"goal_velocity": 5}})
    assert described(config) == ("MountainCar-v0", 6, 1)
    assert described(config.get_evaluation_config_object()) == (other, 2, 5)


def test_local_remote_and_evaluation_runners_share_no_stream(monkeypatch):
    # Registered in this process alone, as a user's script does it.
    monkeypatch.setitem(gym.registry, "Own-v0", EnvSpec("Own-v0", CartPoleEnv))
    config = new_config().env_runners(num_env_runners=2, create_env_on_local_worker=True)
    config.training(train_batch_size_per_learner=128, num_epochs=1)
    config.evaluation(evaluation_interval=1, evaluation_config={"num_envs_per_env_runner": 3})
    algorithm = configure(config, "Own-v0", 4).build_algo()

    def described(runner):
        runner.sample(num_timesteps=1)
        envs = runner.env.unwrapped
        return envs.vectorization_mode, envs.np_random_seed

    try:
        groups = algorithm.env_runner_group, algorithm.eval_env_runner_group
        found = [row for group in groups for row in group.foreach_env_runner(described)]
        results = algorithm.train()
    finally:
        algorithm.stop()
    assert [(mode, len(seeds)) for mode, seeds in found] == [("kernel", n) for n in (4, 4, 4, 3)]
    assert len({seed for _, seeds in found for seed in seeds}) == 15
    assert results["evaluation"]["env_runners"]["episode_return_mean"] > 8


def test_ppo_ends_with_the_weights_of_rllibs_own_runner_and_restores(tmp_path):
    def trained(config):
        config.training(train_batch_size_per_learner=256, num_epochs=2)
        algorithm = config.build_algo()
        for _ in range(2):
            algorithm.train()
        return algorithm

    theirs = trained(new_config().environment("CartPole-v1").env_runners(num_envs_per_env_runner=4))
    ours = trained(configure(new_config(), "CartPole-v1", 4, precision="exact"))
    restored = type(ours).from_checkpoint(ours.save_to_path(tmp_path))
    assert restored.env_runner.env.unwrapped.vectorization_mode == "kernel"
    for algorithm in ours, restored:
        assert_same(algorithm.get_module().get_state(), theirs.get_module().get_state())
    theirs.restore_from_path(tmp_path)
    for algorithm in ours, restored, theirs:
        algorithm.stop()


@pytest.mark.parametrize("runner", ["_SingleAgent", "_MultiAgent"])
def test_what_checkpoints_name_stays_where_it_is(runner):
    config = new_config() if runner == "_SingleAgent" else new_config().multi_agent(policies={"a"})
    pickled = cloudpickle.dumps(configure(config, "Any-v0", 1).env_runner_cls)
    words = {word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)}
    modules = {f"vecgpu.adapters.rllib.{name}" for name in ("_runners", "_source")}
    assert {word for word in words if word.startswith("vecgpu")} == modules
    assert words >= {runner, "EnvSource", "name", "is_multi_agent", "_id", "_keywords"}


def test_a_users_runner_class_and_callbacks_are_kept():
    seen = []
    base = importlib.import_module("ray.rllib.env.single_agent_env_runner").SingleAgentEnvRunner
    own = type("Own", (base,), {})
    config = new_config().env_runners(env_runner_cls=own)
    config.callbacks(on_environment_created=lambda env, **_: seen.append(type(env)))
    for id in "Pendulum-v1", "CartPole-v1":
        configure(config, id, 2)
    with new_runner(config) as runner:
        assert isinstance(runner, own) and runner.env.unwrapped.spec.id == "CartPole-v1"
    assert seen == [vecgpu.VecEnv]


def test_a_failed_env_is_made_again_if_the_config_asks():
    class FailsOnce(CartPoleEnv):
        failures = [RuntimeError("once")]

        def step(self, action):
            if self.failures:
                raise self.failures.pop()
            return super().step(action)

    config = new_config().fault_tolerance(restart_failed_sub_environments=True)
    with new_runner(configure(config, FailsOnce, 2, vectorization_mode="sync")) as runner:
        first = runner.env.unwrapped
        assert sum(map(len, runner.sample(num_timesteps=10))) == 10
        assert first.closed and runner.env.unwrapped is not first


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"autoreset_mode": "SameStep"}, "next-step"),
        ({"vector_kwargs": {"autoreset_mode": gym.vector.AutoresetMode.DISABLED}}, "next-step"),
        ({"id": EnvSpec("A-v0", CartPoleEnv, kwargs={"vector_kwargs": {"copy": False}})}, "keeps"),
        ({"copy": False}, "keeps the arrays"),
        ({"output": "torch"}, "NumPy arrays"),
        ({"num_envs": 0}, "positive integer"),
        ({"num_envs": 2.5}, "positive integer"),
    ],
)
def test_settings_that_would_corrupt_training_are_refused(keywords, message):
    config = new_config()
    with pytest.raises(ValueError, match=message):
        configure(config, **{"id": "CartPole-v1", "num_envs": 2, **keywords})
    assert (config.env, config.env_runner_cls, config.evaluation_config) == (None, None, None)


def test_later_changes_that_the_runner_cannot_serve_are_refused(tmp_path):
    config = configure(new_config(), "CartPole-v1", 2)
    with (
        pytest.raises(ValueError, match=r"after config\.multi_agent"),
        new_runner(config.copy().multi_agent(policies={"shared"})),
    ):
        pass
    with (
        pytest.raises(ValueError, match="do not record"),
        new_runner(config.offline_data(output=str(tmp_path))),
    ):
        pass


def test_the_ppo_example_learns():
    assert run_example("rllib_ppo.py", 20_000)[0] > 100  # random actions get 22


def test_the_benchmark_prints_a_ratio_for_each_row(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    runpy.run_path(str(ROOT / "benchmarks/rllib.py"))["compare"](batch=512, turns=1)
    ratios = re.findall(r"^(\w+).* \d+\.\d\dx", capsys.readouterr().out, re.MULTILINE)
    assert ratios == ["sampling", "training", "training"]


def test_the_manuals_code_runs(capsys):
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs/how-to/rllib.md").read_text(), re.DOTALL)
    exec("".join(blocks), {})
    mean_return, by_agent = capsys.readouterr().out.splitlines()
    assert float(mean_return) > 8 and "agent_2" in by_agent
