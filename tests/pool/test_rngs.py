"""Workers draw different numbers from each other, and the same ones in every run."""

import copy
import random

import gymnasium as gym
import numpy as np
import pytest
import torch

import vecgpu
from tests.pool.envs import acts
from tests.pool.tuned import Gambler

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def are_distinct(*rolls):
    numbers = np.ravel(rolls).tolist()
    return len(set(numbers)) == len(numbers)


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_shared_generators_give_each_worker_a_stream(make_pool, start_method):
    rng, seeds = np.random.default_rng(1), np.random.SeedSequence(2)
    config = {"deep": (random.Random(3), gym.spaces.Discrete(2**60, seed=4))}
    legacy = np.random.RandomState(5).rand

    def draw(env):
        plain, space = env.held["config"]["deep"]
        children = rng.spawn(1)[0], np.random.default_rng(seeds.spawn(1)[0])
        own = rng.random(), plain.random(), space.sample(), legacy()
        return *own, *(x.random() for x in children), *env.roll_imported()

    def run():
        envs = make_pool(Gambler, 4, draw=draw, config=config, start_method=start_method)
        return envs, envs.call("roll")

    envs, first = run()
    assert are_distinct(first)
    assert run()[1] == first
    assert rng.random() == np.random.default_rng(1).random()
    # The caller's own draws do not put the workers in step.
    config["deep"][0].random()
    config["other"] = 1
    assert are_distinct(first, envs.call("roll"))


@pytest.mark.parametrize("num_workers", [1, 2])
def test_generators_that_no_two_workers_use_keep_their_streams(make_async, num_workers):
    rngs = [np.random.default_rng(seed) for seed in range(2)]
    factories = [
        lambda at=at: Gambler(lambda env: env.held["rng"].random(), rng=rngs[at])
        for at in (0, 0, 1, 1)
    ]
    ours = make_async(factories, 4, num_workers=num_workers)
    assert ours.call("roll") == gym.vector.SyncVectorEnv(factories).call("roll")


def test_a_generator_that_several_factories_share(make_async):
    rng = np.random.default_rng(0)
    factories = [lambda: Gambler(lambda env, x=rng.random(): x) for _ in range(2)]  # noqa: B008
    assert are_distinct(make_async(factories, 2).call("roll"))


def test_generators_that_are_sent_later(make_pool):
    config = {}
    envs = make_pool(Gambler, 2, draw=lambda env: env.held["config"]["rng"].random(), config=config)
    config["rng"] = random.Random(0)
    assert are_distinct(envs.call("roll"))
    envs.set_attr("draw", lambda env, rng=random.Random(0): rng.random())  # noqa: B008
    assert are_distinct(envs.call("roll"))
    own = [lambda env, rng=random.Random(seed): rng.random() for seed in range(2)]  # noqa: B008
    envs.set_attr("draw", own)
    assert envs.call("roll") == tuple(draw(None) for draw in own)


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_global_seeds_repeat_a_run(make_pool, start_method):
    def run():
        return make_pool(Gambler, 2, start_method=start_method).call("roll_global")

    def seed():
        np.random.seed(0)
        random.seed(0)

    seed()
    first, second = run(), run()
    later = np.random.rand(700).tolist(), [random.random() for _ in range(700)]
    assert are_distinct(first, second)
    seed()
    assert later == (np.random.rand(700).tolist(), [random.random() for _ in range(700)])
    seed()
    assert run() == first


def test_an_env_can_seed_the_functions_that_it_imported(make_async):
    choose, normal = random.random, np.random.randn

    def draw(env):
        random.seed(1)
        np.random.seed(1)
        return choose(), normal(), *env.roll_global()

    assert make_async(Gambler, 2, draw=draw).call("roll") == (draw(Gambler()),) * 2


@pytest.mark.slow
def test_torch_seeds_repeat_a_run(make_async):
    def draw(env):
        import torch

        return torch.rand(()).item()

    rng = torch.Generator().manual_seed(0)
    runs = []
    for start_method in ("spawn", "fork"):
        torch.manual_seed(0)
        runs.append(make_async(Gambler, 2, draw=draw, start_method=start_method).call("roll"))
    later = torch.rand(700)
    assert runs[0] == runs[1]
    assert are_distinct(runs[0])
    assert torch.equal(later, torch.rand(700, generator=copy.copy(rng)))
    envs = make_async(
        Gambler, 2, draw=lambda _: torch.rand((), generator=rng).item(), start_method="fork"
    )
    assert are_distinct(envs.call("roll"))


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_a_replacement_repeats_no_stream(make_async, start_method):
    def draw(env):
        return env.given.random(), *env.roll_imported(), *env.roll_global()

    envs = make_async(Gambler, 2, draw=draw, start_method=start_method)
    envs.set_attr("given", np.random.default_rng(7))
    rolls = [envs.call("roll")]
    for _ in range(2):
        envs.reset()
        with pytest.raises(vecgpu.WorkerError):
            envs.step(acts("kill", ""))
        envs.reset()
        rolls.append(envs.call("roll"))
    assert are_distinct(*rolls)


def test_a_snapshot_keeps_each_workers_stream(make_async):
    envs = make_async(Gambler, 4, draw=lambda env: env.held["rng"].random(), rng=random.Random(0))
    envs.reset(seed=0)
    snapshot, want = envs.state_dict(), envs.call("roll")
    envs.load_state_dict(snapshot)
    assert envs.call("roll") == want
    assert are_distinct(want)
